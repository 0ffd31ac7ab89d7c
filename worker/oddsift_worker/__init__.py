"""The batching RQ worker."""
