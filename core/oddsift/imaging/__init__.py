"""Decodes image files and prepares them as a model's input."""
