"""Autoencoders on standardized columns or pixels: `scaling: standard`."""
