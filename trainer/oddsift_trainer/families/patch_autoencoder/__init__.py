"""Trains the family `patch_autoencoder`."""
