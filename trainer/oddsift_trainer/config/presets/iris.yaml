# The classic small classifier of measurements as the router: for iris, 4-3-3-3.
extends: table
seed: 42
held_out: 0.35

router:
  layers: [3 tanh, 3 tanh]
  training:
    optimiser: nesterov
    learning_rate: 0.1
    schedule: constant
    momentum: 0.9
    weight_decay: 0.0001
    initial: xavier
    min_steps: 1000
    noise: 0
