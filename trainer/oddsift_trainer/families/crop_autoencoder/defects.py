"""Synthetic defects of camera crops, in addition to those of `data.augmentations`.

Images are (images, height, width, channels), with a foreground brighter than the background.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from oddsift_trainer.data.augmentations import (
    SYNTHETIC_DEFECTS,
    create_grid,
    create_mask,
    create_rotation,
    sample_color,
    sample_noise_field,
)
from oddsift_trainer.data.random_generator import RandomGenerator
from oddsift_trainer.families.crop_autoencoder.config import DefectName

AddDefect = Callable[[Tensor, RandomGenerator], Tensor]


def resample_images(images: Tensor, sources: Tensor) -> Tensor:
    """`sources` is (images, 2, pixels): the x and y, in -1..1, that each pixel is read from."""
    grid = sources.mT.reshape(*images.shape[:3], 2)
    planes = images.movedim(3, 1)
    return functional.grid_sample(planes, grid, "bilinear", "border", False).movedim(1, 3)


def sample_signs(rng: RandomGenerator, *shape: int) -> Tensor:
    return rng.sample_integers(2, *shape) * 2.0 - 1


def _shift_content(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Move 30 to 70% of the image out of the frame."""
    offset = _sample_direction(images, rng) * rng.sample_uniform(
        len(images), 1, 1, low=0.6, high=1.4
    )
    return resample_images(images, create_grid(images) + offset)


def _split_content(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Center the frame between two neighbors, as on a rolling counter or after a wrong cut."""
    image_count, grid, direction = len(images), create_grid(images), _sample_direction(images, rng)
    period = rng.sample_uniform(image_count, 1, 1, low=1.5, high=2.1)
    offset = period * rng.sample_uniform(image_count, 1, 1, low=0.27, high=0.5)
    sources = grid + direction * offset
    is_repeated = rng.sample_uniform(image_count, 1, 1, 1) < 0.5
    neighbors = torch.where(is_repeated, images, _match_other_images(images))
    neighbors = resample_images(neighbors, sources - direction * period)
    mask = create_mask(images, 6 * ((sources * direction).sum(1) - period[:, 0] / 2))
    return resample_images(images, sources).lerp(neighbors, mask)


def _overlay_content(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Superimpose another image, as in a double exposure or while a display changes."""
    offset = 0.15 * rng.sample_normal(len(images), 2, 1)
    others = resample_images(_match_other_images(images), create_grid(images) + offset)
    is_opaque = rng.sample_uniform(len(images), 1, 1, 1) < 0.5
    return torch.where(is_opaque, images.maximum(others), (images + others) / 2)


def _zoom_content(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Magnify a fragment, which is often only background."""
    scale = rng.sample_uniform(len(images), 2, 1, low=0.15, high=0.55)
    center = (1 - scale) * rng.sample_uniform(len(images), 2, 1, low=-1.2, high=1.2)
    return resample_images(images, create_grid(images) * scale + center)


def _replace_content(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Draw random shapes of any contrast, down to a blank image, in the image's own colors."""
    sharpness = rng.sample_log_uniform(len(images), 1, low=0.03, high=4)
    field = sample_noise_field(images, rng, 1, 10) - rng.sample_uniform(len(images), 1)
    mask = create_mask(images, sharpness * field)
    return images.mean((1, 2), keepdim=True).lerp(images.amax((1, 2), keepdim=True), mask)


def _add_stroke(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Draw a curved line through the central region, such as a pen stroke or a scratch."""
    image_count = len(images)
    center = rng.sample_uniform(image_count, 2, 1, low=-0.5, high=0.5)
    rotation = create_rotation(rng.sample_uniform(image_count, high=math.pi))
    along, across = (rotation @ (create_grid(images) - center)).unbind(1)
    across = across + 0.4 * rng.sample_normal(image_count, 1) * along.square()
    half_width = rng.sample_uniform(image_count, 1, low=0.04, high=0.12)
    half_length = rng.sample_uniform(image_count, 1, low=0.5, high=1.5)
    distance = torch.minimum(half_width - across.abs(), half_length - along.abs())
    return images.lerp(sample_color(images, rng), create_mask(images, 20 * distance))


def _add_glare(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Saturate a soft-edged region to white or, as in a deep shadow, to black."""
    level = (rng.sample_uniform(len(images), 1, 1, 1) < 0.5).to(images.dtype)
    return images.lerp(level, _sample_spot(images, rng, min_radius=0.25, max_radius=0.8))


def _add_tint(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Change the hue of a spot or of the whole image, at constant luminance."""
    color = rng.sample_normal(len(images), 1, 1, images.shape[3])
    color = functional.normalize(color - color.mean(3, keepdim=True), dim=3)
    strength = rng.sample_uniform(len(images), 1, 1, 1, low=0.15, high=0.5)
    return images + strength * color * _sample_spot(images, rng, min_radius=0.2, max_radius=2)


SHAPE_DEFECTS: dict[DefectName, AddDefect] = {
    "shift": _shift_content,
    "split": _split_content,
    "overlay": _overlay_content,
    "zoom": _zoom_content,
    "clutter": _replace_content,
    "turn": SYNTHETIC_DEFECTS["turn"],
    "bend": SYNTHETIC_DEFECTS["bend"],
}
PATCH_DEFECTS: dict[DefectName, AddDefect] = {
    "stroke": _add_stroke,
    "glare": _add_glare,
    "tint": _add_tint,
    "stain": SYNTHETIC_DEFECTS["stain"],
    "wear": SYNTHETIC_DEFECTS["wear"],
    "graft": SYNTHETIC_DEFECTS["graft"],
}


def _sample_direction(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Return (images, 2, 1): unit vectors that point left, right, up or down."""
    axes = functional.one_hot(rng.sample_integers(2, len(images)), 2)
    return (axes * sample_signs(rng, len(images), 1))[..., None]


def _sample_spot(
    images: Tensor, rng: RandomGenerator, min_radius: float, max_radius: float
) -> Tensor:
    center = rng.sample_uniform(len(images), 2, 1, low=-0.6, high=0.6)
    radius = rng.sample_log_uniform(len(images), 1, 1, low=min_radius, high=max_radius)
    radii = radius * rng.sample_log_uniform(len(images), 2, 1, low=0.7, high=1.4)
    x, y = ((create_grid(images) - center) / radii).unbind(1)
    return create_mask(images, 1.5 * (1 - x.hypot(y)))


def _match_other_images(images: Tensor) -> Tensor:
    """Return another image for each, with its mean and contrast, so that a seam is no cue."""
    mean = images.mean((1, 2), keepdim=True)
    centered = images - mean
    contrast = centered.square().mean((1, 2, 3), keepdim=True).sqrt() + 1e-3
    return (centered / contrast).roll(1, 0) * contrast + mean
