"""Reads input files. The entry point is `reader.read_chunks`."""
