"""Term statistics and thresholds, for any model family."""
