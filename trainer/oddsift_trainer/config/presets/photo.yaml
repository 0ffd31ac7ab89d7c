# Large camera images: a router, critics and autoencoders on a pretrained backbone's features.
# docs/photo.md explains each setting.
family: patch_autoencoder
held_out: 0.2

backbone: timm/resnet18.tv_in1k
pixels: 147456         # 384 x 384
max_images: 560

autoencoder:
  layers: [256 relu, 64 relu, 256 relu]
  output: none
  training:
    learning_rate: 0.003
    weight_decay: 0.01
    batch: 384
    epochs: 1
    min_steps: 1000
    noise: 0.6

router:
  layers: [128 relu]
  training:
    learning_rate: 0.002
    weight_decay: 0.1
    batch: 64
    epochs: 20
    min_steps: 200
    noise: 0.2

critic:
  layers: [128 relu, 32 relu]
  training:
    learning_rate: 0.003
    weight_decay: 0.05
    batch: 256
    epochs: 1
    min_steps: 1500
    damaged_images: 180
    min_energy: 45
    damage: {paint: 6, shade: 6, graft: 4, slip: 2, grain: 2, detail: 2, tint: 1}

terms:                 # A lower weight leaves more of the false positive budget to the other terms.
  odd_patch: {weight: 1.0, error: 0.25}
  feature_error: {weight: 0.8}
  other_class: {weight: 0.8}

scout: null
