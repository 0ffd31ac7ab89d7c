# Small camera images: a router, a critic and autoencoders on the features of a small encoder.
# docs/crop.md explains each setting.
family: crop_autoencoder
held_out: 0.2

encoder:
  pixels: 960
  channels: [16, 32, 64]
  features: 128
  training:
    learning_rate: 0.01
    weight_decay: 0.1
    batch: 40
    epochs: 10
    min_steps: 900
    longest_epoch: 20000
    max_shift: 0.1
    any_polarity: null
    any_color: null
    damage: {shift: 5, split: 8, overlay: 3, zoom: 2, clutter: 1, turn: 2, bend: 1,
             stain: 4, wear: 2, graft: 2, stroke: 4, glare: 2, tint: 2}

router:
  layers: [128 relu]

autoencoder:
  layers: [16]
  output: none
  training:
    learning_rate: 0.01
    batch: 32
    epochs: 10
    min_steps: 300
    noise: 0.1

terms:                 # A lower weight leaves more of the false positive budget to the other terms.
  odd_shape: {weight: 1.0}
  odd_patch: {weight: 1.0}
  feature_error: {weight: 1.3}
  other_class: {weight: 3.0, handicap: 6.0}

scout: null
