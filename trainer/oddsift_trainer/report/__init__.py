"""A self-contained HTML report on a model. The entry point is `page.write_report`."""
