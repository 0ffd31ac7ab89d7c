"""Trains `oddsift.models.pixel_autoencoder`."""
