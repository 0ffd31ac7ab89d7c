"""Autoencoders on pixels in 0..1, with an optional critic: `scaling: unit`."""
