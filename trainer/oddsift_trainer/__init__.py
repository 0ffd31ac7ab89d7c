"""Fits and calibrates models."""
