# The classic deep autoencoder, whose 8-dimensional embedding is small enough to plot.
extends: dense
seed: 0
first_images: null

autoencoder:
  layers: [128 relu, 64 relu, 32 relu, 16 relu, 8 relu, 16 relu, 32 relu, 64 relu, 128 relu]
  output: sigmoid
  training:
    loss: cross_entropy
    optimiser: adadelta
    learning_rate: 1.0
    weight_decay: 0
    batch: 256
    epochs: 100
