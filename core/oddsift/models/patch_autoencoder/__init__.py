"""Autoencoders and a critic on the patch features of a pretrained backbone."""
