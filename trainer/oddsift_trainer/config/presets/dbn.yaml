# A deep belief network as the router: for digits, 784-500-500-2000-10.
extends: default
centering: null

router:
  layers: [500 sigmoid, 500 sigmoid, 2000 sigmoid]
  binarise_above: null   # The classic level is 35.
  pretraining:
    optimiser: sgd
    learning_rate: 0.05
    schedule: constant
    early_momentum: 0.5
    momentum: 0.9
    weight_decay: 0.0002
    batch: 100
    epochs: 8
  training:
    learning_rate: 0.002
    weight_decay: 0.01
    batch: 128
    epochs: 15

scout:
  preset: default
