"""Trains `oddsift.models.crop_autoencoder`."""
