"""Thumbnails and anomaly map overlays, for the report, the review page and `scan --maps`."""
