"""Autoencoders and a critic on the features of a small convolutional encoder."""
