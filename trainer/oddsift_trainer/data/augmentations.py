"""Image augmentations: a jitter that keeps an image normal, and synthetic defects.

A defect either warps the image or changes the pixels in a region, with a random outline, position
and strength. Nothing is mirrored, since many objects look normal when mirrored.
Images are (images, height, width, channels), with 0 for the background.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from oddsift_trainer.data.random_generator import RandomGenerator


def jitter_images(images: Tensor, rng: RandomGenerator) -> Tensor:
    angle = 0.1 * rng.sample_normal(len(images))
    return _warp_images(images, rng, angle, affine_scale=0.02, elastic_scale=0.018)


def _rotate_images(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Rotate by at least 45 degrees, far more than handwriting or a scanner does."""
    angle = rng.sample_uniform(len(images), low=0.25 * math.pi, high=1.75 * math.pi)
    return _warp_images(images, rng, angle, affine_scale=0.1, elastic_scale=0.03)


def _deform_images(images: Tensor, rng: RandomGenerator) -> Tensor:
    angle = images.new_zeros(len(images))
    return _warp_images(images, rng, angle, affine_scale=0, elastic_scale=0.22)


def _add_stain(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Fill one irregular patch on the foreground. One on the background is too easy to detect."""
    image_count, grid = len(images), create_grid(images)
    center = grid[:, _sample_foreground(images, rng, 12)].T + 0.1 * rng.sample_normal(
        image_count, 2
    )
    aspect = (0.5 * rng.sample_normal(image_count, 1)).exp()
    rotation = create_rotation(rng.sample_uniform(image_count, high=math.pi))
    axes = rotation * torch.stack([aspect, 1 / aspect], 1)
    x, y = torch.baddbmm(-axes @ center[..., None], axes, grid.expand(image_count, -1, -1)).unbind(
        1
    )
    roughness = 1 + 0.2 * sample_noise_field(images, rng, 3, 4)
    radius = rng.sample_log_uniform(image_count, 1, low=0.18, high=0.6) * roughness
    return images.lerp(sample_color(images, rng), create_mask(images, 20 * (radius - x.hypot(y))))


def _add_wear(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Fill patches of any size and aspect ratio, from streaks and specks to large areas."""
    level = rng.sample_uniform(len(images), 1, low=0.3, high=2)
    mask = create_mask(images, 6 * (sample_noise_field(images, rng, 1, 20) - level))
    return images.lerp(sample_color(images, rng), mask)


def _paste_patches(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Paste part of another image, with a random opacity."""
    level = rng.sample_uniform(len(images), 1, low=-1, high=0.5)
    mask = create_mask(images, 6 * (sample_noise_field(images, rng, 1, 2.5) - level))
    opacity = rng.sample_uniform(len(images), 1, 1, 1, low=-1, high=2).clamp(0, 1)
    underlay = images * (1 - opacity)
    return images.lerp(underlay + images.roll(1, 0) * (1 - underlay), mask)


SYNTHETIC_DEFECTS: dict[str, Callable[[Tensor, RandomGenerator], Tensor]] = {
    "turn": _rotate_images,
    "bend": _deform_images,
    "stain": _add_stain,
    "wear": _add_wear,
    "graft": _paste_patches,
}


def _warp_images(
    images: Tensor, rng: RandomGenerator, angle: Tensor, affine_scale: float, elastic_scale: float
) -> Tensor:
    image_count, height, width, _ = images.shape
    linear = torch.eye(2, device=images.device) + affine_scale * rng.sample_normal(
        image_count, 2, 2
    )
    sources = (create_rotation(angle) @ linear) @ create_grid(images)
    for axis in range(2):
        sources[:, axis].add_(sample_noise_field(images, rng, 2.5, 2.5), alpha=elastic_scale)
    # Clamping replicates the border, so the fill is the image's own background.
    edge = 1 - 1 / min(height, width)
    grid = sources.clamp_(-edge, edge).mT.view(image_count, height, width, 2)
    # Interpolation would blur, and a discriminator would learn the blur instead of the shape.
    warped = functional.grid_sample(images.movedim(3, 1), grid, "nearest", align_corners=False)
    return warped.movedim(1, 3)


def create_grid(images: Tensor) -> Tensor:
    """Return (2, pixels): each pixel's x and y, in -1..1."""
    y, x = (
        (torch.arange(side, device=images.device) + 0.5) * 2 / side - 1
        for side in images.shape[1:3]
    )
    return torch.stack(torch.meshgrid(x, y, indexing="xy")).flatten(1)


def create_rotation(angle: Tensor) -> Tensor:
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)


def sample_noise_field(images: Tensor, rng: RandomGenerator, low: float, high: float) -> Tensor:
    """Return (images, pixels) of unit variance, with a bandwidth of `low` to `high` half waves."""
    image_count, height, width, _ = images.shape
    waves = torch.arange(math.ceil(1.5 * high) + 1, device=images.device)
    bandwidth = rng.sample_log_uniform(2, image_count, 1, low=low, high=high)
    y_gain, x_gain = (-(waves / bandwidth).square().clamp(max=20)).exp()
    amplitudes = rng.sample_normal(image_count, len(waves), len(waves))
    rows, columns = (
        (math.pi * waves[:, None] * (torch.arange(side, device=images.device) + 0.5) / side).cos()
        for side in (height, width)
    )
    field = (rows.T @ ((amplitudes * y_gain[:, :, None] * x_gain[:, None]) @ columns)).flatten(1)
    return functional.layer_norm(field, field.shape[1:])


def create_mask(images: Tensor, signed_distance: Tensor) -> Tensor:
    """Return a soft-edged mask of where `signed_distance` is positive."""
    return signed_distance.add_(0.5).clamp_(0, 1).view(*images.shape[:3], 1)


def _sample_foreground(images: Tensor, rng: RandomGenerator, candidate_count: int) -> Tensor:
    """Return, for each image, the index of the brightest of `candidate_count` random pixels."""
    pixels = images.flatten(1, 2)
    indices = rng.sample_integers(pixels.shape[1], len(images), candidate_count)
    brightness = pixels.take_along_dim(indices[..., None], 1).sum(2)
    return indices.gather(1, brightness.argmax(1, keepdim=True))[:, 0]


def sample_color(images: Tensor, rng: RandomGenerator) -> Tensor:
    """Return one of each image's own colors, since any other would make the defect trivial."""
    is_foreground = rng.sample_uniform(len(images)) < 0.6
    foreground, any_pixel = _sample_foreground(images, rng, 32), _sample_foreground(images, rng, 1)
    indices = torch.where(is_foreground, foreground, any_pixel)
    return images.flatten(1, 2).take_along_dim(indices[:, None, None], 1)[:, None]
