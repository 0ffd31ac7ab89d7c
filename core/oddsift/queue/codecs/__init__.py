"""Encoders and decoders of the formats stored in Redis. Nothing here does I/O."""
