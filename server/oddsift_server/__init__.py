"""`oddsift web`: the review page, and queue-level metrics."""
