"""Inference for any model family: chunking, term normalization and thresholds."""
