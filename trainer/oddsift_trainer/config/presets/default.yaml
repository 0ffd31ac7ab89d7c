# A router, one denoising autoencoder per class, and a critic of their reconstructions.
# docs/presets.md explains each setting.
scaling: unit
held_out: 0.2

autoencoder:
  layers: [64 relu, 12, 64 relu]
  output: sigmoid
  training:
    loss: cross_entropy
    learning_rate: 0.012
    weight_decay: 0.01
    batch: 128
    epochs: 24
    min_steps: 300
    dropout: 0.2
    noise: 0.2
    seven_bits: true

router:                # It has no `training`, so it trains with the critic.
  layers: [128 swish]

critic:
  features: [128 swish]
  error_features: 16
  layers: [64 swish]
  training:
    learning_rate: 0.015
    weight_decay: 0.1
    batch: 384
    epochs: 24
    min_steps: 750
    dropout: 0.1
    nudged: 0.15
    seven_bits: true
    router_weight: 0.5
    least_change: 0.15
    damage: {turn: 56, bend: 56, stain: 112, wear: 56, graft: 112}

centering:             # Only for characters that are centered like MNIST's.
  max_shift: 1
  shift_penalty: 2.5
  critic_weight: 1.3
  damage: {mirror: 40, cut: 40, stroke: 16, speckle: 8}

terms:                 # A lower weight leaves more of the false positive budget to the other terms.
  error_for_ink: {weight: 0.9}
  confident_error: {weight: 1.0}
  little_ink: {weight: 0.9}
  weak_ink: {weight: 0.65}
  other_class: {weight: 1.2}
  odd_shape: {weight: 0.9, error: 0.2}
  odd_patch: {weight: 0.95, error: 0.1}
  odd_value: {weight: 1.0}         # These two count only with `scaling: standard`.
  odd_combination: {weight: 1.0}

scout:
  length: 0.25
  ignored: 0.04
  normal_left_out: 0.01
  ignored_afterwards: 0.015
