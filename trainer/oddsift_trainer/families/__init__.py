"""The trainer registry, and one package for each model family."""
