# The classic dense autoencoder: for digits, 784-250-10-250-784 and one for all classes.
extends: default
centering: null
scaling: unit
seed: 12345
first_images: 50000

autoencoder:
  shared: true
  layers: [250 relu, 10 relu, 250 relu]
  output: leaky_relu
  training:
    loss: mse
    optimiser: adagrad
    learning_rate: 0.05
    schedule: constant
    weight_decay: 0.0001
    initial: xavier
    batch: 80
    epochs: 3
    dropout: 0
    noise: 0
    seven_bits: false

router:
  training: {learning_rate: 0.01, weight_decay: 0.1, dropout: 0.1, seven_bits: true}

critic: null

scout:
  preset: default
