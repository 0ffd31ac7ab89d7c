# The classic perceptron as the router: for digits, 784-1000-10.
extends: default
centering: null

router:
  layers: [1000 relu]
  training:
    optimiser: nesterov
    learning_rate: 0.05
    weight_decay: 0.0001
    initial: xavier
    batch: 128
    epochs: 15

scout:
  preset: default
