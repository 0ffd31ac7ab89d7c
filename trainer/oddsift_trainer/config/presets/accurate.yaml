# For separating a class from similar ones. It is slower, and more sensitive to shape than to patches.
extends: default
centering: null
scaling: unit

autoencoder:
  layers: [64 relu, 6, 64 relu]   # A narrower bottleneck reconstructs unseen classes worse.
  training: {learning_rate: 0.008, batch: 64, epochs: 30, min_steps: 1000}

router:
  layers: [384 swish, 128 swish]

critic:
  features: [384 swish, 128 swish]
  error_features: 16
  layers: [128 swish]
  training:
    learning_rate: 0.005
    batch: 192
    epochs: 30
    min_steps: 2500
    dropout: 0.35
    router_weight: 0.5
    least_change: 0.15
    damage: {turn: 96, bend: 48, stain: 24, wear: 12, graft: 12}

terms:                 # The shape ranks the images, and the other terms catch gross defects.
  error_for_ink: {weight: 0.9, handicap: 2.0}
  confident_error: {weight: 1.0, handicap: 1.4}
  little_ink: {weight: 0.9, handicap: 2.8}
  weak_ink: {weight: 0.65, handicap: 2.8}
  other_class: {weight: 1.2}
  odd_shape: {weight: 0.8, error: 0.35}
  odd_patch: {weight: 0.95, error: 0.1, handicap: 1.8}

scout:
  length: 0.15
