# The classic convolutional autoencoder.
extends: dense
seed: 0
first_images: null

autoencoder:
  layers:
    [conv 32 relu, pool, conv 64 relu, pool, conv 128 relu,
     conv 128 relu, upsample, conv 64 relu, upsample]
  output: sigmoid
  training:
    optimiser: rmsprop
    learning_rate: 0.001
    weight_decay: 0
    batch: 128
    epochs: 1
    min_steps: 100
