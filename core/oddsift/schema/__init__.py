"""Data types, their validation and their limits. Nothing here imports torch or Redis."""
