# The default for measurements.
scaling: standard
held_out: 0.2

autoencoder:
  layers: [64 relu, 16, 64 relu]
  output: none
  training:
    loss: mse
    learning_rate: 0.01
    weight_decay: 0.5
    epochs: 20
    min_steps: 400
    dropout: 0.05
    noise: 0.5

router:
  layers: [32 swish]
  training: {learning_rate: 0.01, weight_decay: 0.1, epochs: 20, min_steps: 400, noise: 0.2}

critic: null

terms:
  odd_value: {weight: 1.0}
  odd_combination: {weight: 1.0}
  other_class: {weight: 0.8}

scout:
  length: 0.25
  ignored: 0.04
  normal_left_out: 0.01
  ignored_afterwards: 0.015
