"""Synthetic defects of centered characters, and the `digit` preparation's effect on a defect.

Images are (images, height, width, 1), with 0 for the background.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from oddsift.imaging.centering import EDGE_THRESHOLD
from oddsift_trainer.data.augmentations import (
    create_grid,
    create_mask,
    sample_noise_field,
)
from oddsift_trainer.data.random_generator import RandomGenerator

SynthesizeDefect = Callable[[Tensor, RandomGenerator], Tensor]


def _mirror_images(images: Tensor, _rng: RandomGenerator) -> Tensor:
    """Mirror about the center of mass, which is at index `width / 2`."""
    return images.flip(2).roll(1, 2)


def _erase_side(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Erase everything beyond a random line near the center."""
    return images * create_mask(images, 14 * _sample_line_distances(images, rng, 0.12))


def _add_stroke(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Draw a slightly curved line of random width across the image."""
    distances = _sample_line_distances(images, rng, 0.25)
    half_width = rng.sample_log_uniform(len(images), 1, low=0.03, high=0.09)
    return images.maximum(create_mask(images, 20 * (half_width - distances.abs())))


def _add_speckle(images: Tensor, rng: RandomGenerator) -> Tensor:
    density = rng.sample_log_uniform(len(images), 1, low=0.01, high=0.1)
    return images.maximum((rng.sample_pixel_noise(images.flatten(1)) < density).view_as(images))


RESCALED_DEFECTS: dict[str, SynthesizeDefect] = {
    "cut": _erase_side,
    "stroke": _add_stroke,
    "speckle": _add_speckle,
}
"""These change the bounding box, and become hard to detect only after `fit_to_box`."""
CHARACTER_DEFECTS = RESCALED_DEFECTS | {"mirror": _mirror_images}


def fit_to_box(images: Tensor, box: int, rng: RandomGenerator) -> Tensor:
    """Scale each foreground to `box` pixels and center it: a batched `center_digit`."""
    image_count, height, width, _ = images.shape
    planes = images[..., 0]
    extents, centers = [], []
    for axis, side in ((1, width), (2, height)):
        positions = torch.arange(side, device=images.device)
        is_foreground = planes.amax(axis) > EDGE_THRESHOLD
        extents.append(
            (is_foreground * (positions + 1)).amax(1)
            + (is_foreground * (side - positions)).amax(1)
            - side
        )
        mass = planes.sum(axis) + 1e-6
        centers.append((mass * (2 * positions + 1 - side)).sum(1) / (side * mass.sum(1)))
    scale = (torch.maximum(*extents) / box).clamp(min=0.3)[:, None, None]
    # The preparation shifts by whole pixels, which leaves up to half a pixel of offset.
    pixel_size = 2 / images.new_tensor([width, height])[:, None]
    grid = create_grid(images) - rng.sample_uniform(image_count, 2, 1) * pixel_size
    sources = (grid * scale + torch.stack(centers, 1)[..., None]).mT
    resampled = functional.grid_sample(
        planes[:, None], sources.view(image_count, height, width, 2), align_corners=False
    )
    # Bilinear interpolation blurs edges, and the preparation sharpens them.
    return resampled.view_as(images).sub_(0.08).mul_(1.2).clamp_(0, 1)


def _sample_line_distances(images: Tensor, rng: RandomGenerator, offset_scale: float) -> Tensor:
    """Return (images, pixels): the signed distances from a random line, in half image sides."""
    angle = rng.sample_uniform(len(images), high=2 * math.pi)
    distances = torch.stack([angle.cos(), angle.sin()], 1) @ create_grid(images)
    curvature = 0.04 * sample_noise_field(images, rng, 1, 2)
    return distances + curvature + offset_scale * rng.sample_normal(len(images), 1)
