"""Detects camera faults from an image's global statistics, for a model of any family."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from oddsift.schema.images import Shape
from oddsift.schema.manifest import FrameChecks

FAULT_NAMES = ("dead_frame", "noise_frame", "dark_frame", "defocused")
NO_FAULT = -1
FAULT_DEVIATION = 1000.0
"""A faulty frame's score before division by the threshold, far above any calibrated threshold."""

# Stored limits depend on these constants. Intensities are gray levels, in 0..255.
_COARSE_CELLS_PER_SIDE, _MEDIUM_CELLS_PER_SIDE = 8, 32
_EPSILON = 0.05
# These three only select a fault's name.
_MAX_SENSOR_NOISE = 6
_MIN_SCENE_CONTRAST, _MIN_SCENE_TO_NOISE_RATIO = 0.1, 1.7


class FrameStatistics(NamedTuple):
    """Each is (rows,). A fault lowers at least one of them."""

    brightness: Tensor
    """The root mean square gray level."""
    contrast: Tensor
    """The standard deviation."""
    sharpness: Tensor
    """Detail relative to `contrast`, after downsampling, which averages out sensor noise."""
    smoothness: Tensor
    """`contrast` relative to pixel-level detail. It is 1 for white noise."""
    structure: Tensor
    """The contrast of a coarse grid relative to pixel-level detail."""


def compute_frame_statistics(rows: Tensor, shape: Shape) -> FrameStatistics:
    gray = rows.view(len(rows), *shape).float()
    gray = gray if len(shape) == 2 else gray.mean(3)
    gray = gray if rows.dtype == torch.uint8 else gray * 255
    mean, contrast = _compute_moments(gray)
    medium_cell = max(2, min(shape[:2]) // _MEDIUM_CELLS_PER_SIDE)
    coarse = functional.avg_pool2d(gray, _get_coarse_cell(shape), ceil_mode=True)
    detail = _compute_detail(gray) + _EPSILON
    return FrameStatistics(
        brightness=mean.hypot(contrast),
        contrast=contrast,
        sharpness=_compute_detail(functional.avg_pool2d(gray, medium_cell)) / (contrast + _EPSILON),
        smoothness=contrast / detail,
        structure=_compute_moments(coarse)[1] / detail,
    )


def detect_faults(rows: Tensor, shape: Shape, limits: FrameChecks) -> Tensor:
    """Return each row's index in `FAULT_NAMES`, or `NO_FAULT`."""
    brightness, contrast, sharpness, smoothness, structure = compute_frame_statistics(rows, shape)
    is_dark, is_flat = brightness < limits.min_brightness, contrast < limits.min_contrast
    is_blurred = sharpness < limits.min_sharpness
    is_noisy = (smoothness < limits.min_smoothness) | (structure < limits.min_structure)

    # One fault often fails several checks. What remains of the scene distinguishes the causes.
    coarse_contrast = contrast * structure / smoothness.clamp(min=_EPSILON)
    coarse_noise = contrast / math.sqrt(math.prod(_get_coarse_cell(shape)))
    has_scene = coarse_contrast > _MIN_SCENE_CONTRAST + _MIN_SCENE_TO_NOISE_RATIO * coarse_noise
    masks_by_ascending_priority = {
        "dead_frame": is_dark | is_flat | is_blurred | is_noisy,
        "defocused": is_blurred & ~is_noisy & (contrast > _MIN_SCENE_CONTRAST),
        "dark_frame": is_dark & (has_scene | ~is_noisy) & (contrast > _MIN_SCENE_CONTRAST),
        "noise_frame": is_noisy & (contrast > _MAX_SENSOR_NOISE) & ~(is_dark & has_scene),
    }
    faults = torch.full_like(contrast, NO_FAULT, dtype=torch.int64)
    for name, mask in masks_by_ascending_priority.items():
        faults.masked_fill_(mask, FAULT_NAMES.index(name))
    return faults


def _get_coarse_cell(shape: Shape) -> tuple[int, int]:
    return shape[0] // _COARSE_CELLS_PER_SIDE, shape[1] // _COARSE_CELLS_PER_SIDE


def _compute_moments(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return each image's mean and standard deviation. `torch.std_mean` is slower on a CPU."""
    mean = images.mean((1, 2), keepdim=True)
    return mean.flatten(), _compute_rms(images - mean)


def _compute_detail(images: Tensor) -> Tensor:
    """Return the RMS second difference, scaled to equal the standard deviation of white noise."""
    vertical, horizontal = (_compute_rms(images.diff(2, axis)) for axis in (1, 2))
    return vertical.hypot(horizontal) / math.sqrt(12)


def _compute_rms(images: Tensor) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(images, dim=(1, 2))
    return norm / math.sqrt(math.prod(images.shape[1:]))
