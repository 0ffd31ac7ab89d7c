"""Trains `oddsift.models.standardized_autoencoder`."""
