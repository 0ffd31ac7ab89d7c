"""A tiny random ResNet and generated photos, so that the preset `photo` is tested offline."""

import numpy as np
import safetensors.torch
import torch

from oddsift_trainer.config.preset_loader import load_training_config

PHOTO_SIDE = 64
TINY_CONFIG = """
extends: photo
backbone: {backbone}
pixels: 4096
max_images: 60
autoencoder: {{layers: [16 relu], training: {{min_steps: 100, batch: 64, learning_rate: 0.02}}}}
router: {{layers: [16 relu], training: {{min_steps: 40, epochs: 1, learning_rate: 0.01}}}}
critic:
  layers: [32 relu]
  training: {{min_steps: 150, batch: 64, learning_rate: 0.01, damaged_images: 16, min_energy: 5}}
"""


def create_resnet_tensors(widths=(8, 12, 16), kernel_sizes=(3, 3), block_count=1):
    """Return random tensors with torchvision's names. Kernels of (1, 3, 1) give bottlenecks."""
    generator, tensors = torch.Generator().manual_seed(0), {}

    def add_layer(convolution, norm, input_width, width, kernel_size):
        weight = torch.randn(width, input_width, kernel_size, kernel_size, generator=generator)
        tensors[f"{convolution}.weight"] = weight * weight[0].numel() ** -0.5
        offsets = {"weight": 1, "bias": -0.25, "running_mean": -0.25, "running_var": 0.5}
        for name, offset in offsets.items():
            tensors[f"{norm}.{name}"] = offset + torch.rand(width, generator=generator) / 2

    add_layer("conv1", "bn1", 3, input_width := widths[0], 7)
    for stage, width in enumerate(widths, 1):
        for block in (f"layer{stage}.{index}" for index in range(block_count)):
            if input_width != width:
                add_layer(f"{block}.downsample.0", f"{block}.downsample.1", input_width, width, 1)
            for index, size in enumerate(kernel_sizes, 1):
                add_layer(f"{block}.conv{index}", f"{block}.bn{index}", input_width, width, size)
                input_width = width
    return tensors


def write_backbone(directory, tensors=None):
    directory.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(tensors or create_resnet_tensors(), directory / "model.safetensors")
    return directory


def write_photo_config(directory):
    """Return the path of a configuration that trains in about a second."""
    path = directory / "photo.yaml"
    path.write_text(TINY_CONFIG.format(backbone=write_backbone(directory / "Backbone")))
    return path


def load_photo_config(directory):
    return load_training_config(config_path=write_photo_config(directory))


def create_photos(image_count, seed=0):
    """Return color photos of `plank`, with vertical grain, and `slate`, and their labels."""
    rng = np.random.default_rng(seed)
    is_slate = np.arange(image_count) % 2 == 1
    phases = np.arange(PHOTO_SIDE) * 0.8 + rng.uniform(0, 7, (image_count, 1))
    grain = np.broadcast_to(np.sin(phases)[:, None, :], (image_count, PHOTO_SIDE, PHOTO_SIDE))
    grain = np.where(is_slate[:, None, None], grain.mT, grain)[..., None]
    colors = np.where(is_slate[:, None], (110, 125, 140), (170, 130, 90))[:, None, None]
    gains = rng.uniform(0.9, 1.1, (image_count, 1, 1, 1))
    photos = colors * gains * (1 + 0.12 * grain) + rng.normal(0, 4, grain.shape)
    return photos.clip(0, 255).astype(np.uint8), np.where(is_slate, "slate", "plank").tolist()


def add_spot(photos, top=36, left=12):
    damaged = photos.copy()
    damaged[:, top : top + 8, left : left + 8] //= 5
    return damaged
