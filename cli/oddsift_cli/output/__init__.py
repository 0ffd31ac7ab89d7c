"""Formats results and progress for a terminal or a pipe."""
