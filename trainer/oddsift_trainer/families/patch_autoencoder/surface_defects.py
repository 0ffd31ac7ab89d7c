"""Draws local synthetic defects on a photo: an outline of any size, and a change inside it.

A pass of the backbone costs far more than drawing a defect, so each image gets many.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

from oddsift_trainer.families.patch_autoencoder.config import CriticStage, FillName
from oddsift_trainer.families.patch_autoencoder.outlines import draw_outline, sample_log_uniform

Photo = NDArray[np.float32]
"""(height, width, channels), in 0..1."""
_Rng = np.random.Generator

_DEFECTS_PER_IMAGE, _MAX_ATTEMPTS = 20, 70
_MAX_LARGE_DEFECTS, _MAX_LARGE_ATTEMPTS = 2, 12
# Radii are fractions of the image's mean side.
_SMALL_RADII, _STROKE_RADII, _LARGE_RADII = (0.008, 0.11), (0.016, 0.25), (0.15, 0.7)
_ON_EDGE_PROBABILITY, _STROKE_PROBABILITY = 0.3, 0.36
_COLOR_FILLS = ("paint", "shade", "tint")
_STROKE_FILLS: tuple[FillName, ...] = ("paint", "shade")
_LARGE_FILLS: tuple[FillName, ...] = ("shade", "graft", "detail", "grain")


class DamagedPhoto(NamedTuple):
    photo: Photo
    defect_ids: NDArray[np.uint8]
    """(height, width): the number of the defect that visibly changed each pixel, or 0."""


class _Region(NamedTuple):
    photo: Photo
    donor: Photo
    """Another normal photo."""
    window: tuple[slice, slice]
    radius: float

    @property
    def pixels(self) -> Photo:
        return self.photo[self.window]


def add_defects(photo: Photo, donor: Photo, stage: CriticStage, rng: _Rng) -> DamagedPhoto:
    damaged, defect_ids = photo.copy(), np.zeros(photo.shape[:2], np.uint8)
    is_changed = np.zeros(photo.shape[:2], bool)
    side, contrast = math.sqrt(defect_ids.size), max(float(photo[::4, ::4].std()), 0.03)
    edge_weights = np.square(np.gradient(photo[::2, ::2].mean(2))).sum(0).cumsum(dtype=np.float64)
    large_count, defect_count = rng.integers(_MAX_LARGE_DEFECTS + 1), 0
    for attempt in range(_MAX_ATTEMPTS):
        is_large = bool(defect_count < large_count and attempt < _MAX_LARGE_ATTEMPTS)
        fill, is_stroke, radius = _sample_kind(stage, is_large, rng)
        radius *= side
        center = _sample_center(photo, edge_weights, radius, rng)
        window, opacity = _clip_outline(draw_outline(radius, is_stroke, rng), center, photo)
        if not opacity.any() or opacity[is_changed[window]].any():
            continue
        region = _Region(photo, donor, window, radius)
        change = (_FILLS[fill](region, rng).clip(0, 1) - region.pixels) * opacity[..., None]
        # By Weber's law, a change is as visible as its ratio to the local brightness.
        brightness = np.average(region.pixels.mean(2), weights=opacity)
        visibility = abs(change).max(2) / ((brightness + contrast) / 2 + 0.02)
        peak = visibility.max()
        if peak < 0.1 or np.square(visibility).sum() < stage.min_energy:
            continue
        defect_count += 1
        damaged[window] += change
        is_changed[window] |= visibility > 0.01
        typical = np.quantile(visibility[opacity > 0.3 * opacity.max()], 0.9)
        defect_ids[window][visibility > max(0.05, 0.3 * typical)] = defect_count
        if defect_count == _DEFECTS_PER_IMAGE:
            break
    return DamagedPhoto(damaged, defect_ids)


def _sample_kind(stage: CriticStage, is_large: bool, rng: _Rng) -> tuple[FillName, bool, float]:
    """Return the fill, whether the outline is a stroke, and the relative radius."""
    is_stroke = rng.random() < _STROKE_PROBABILITY
    suitable = _STROKE_FILLS if is_stroke else _LARGE_FILLS if is_large else stage.damage
    names = [name for name in suitable if name in stage.damage] or [*stage.damage]
    counts = np.array([stage.damage[name] for name in names])
    fill = names[rng.choice(len(names), p=counts / counts.sum())]
    low, high = _LARGE_RADII if is_large else _STROKE_RADII if is_stroke else _SMALL_RADII
    # A change of texture needs more pixels to show than a change of color.
    low *= 1 if is_large or fill in _COLOR_FILLS else 2.5
    return fill, is_stroke, sample_log_uniform(rng, low, high)


def _sample_center(
    photo: Photo, edge_weights: NDArray[np.float64], radius: float, rng: _Rng
) -> Sequence[int]:
    """Edges are a small share of the pixels, and are where chips, gaps and burrs occur."""
    if rng.random() > _ON_EDGE_PROBABILITY:
        return [int(rng.integers(side)) for side in photo.shape[:2]]
    index = np.searchsorted(edge_weights, rng.random() * edge_weights[-1])
    position = 2 * np.array(divmod(index, photo.shape[1] // 2)) + rng.normal(0, radius / 3, 2)
    return [*map(int, position.clip(0, np.subtract(photo.shape[:2], 1)))]


def _clip_outline(
    mask: Image.Image, center: Sequence[int], photo: Photo
) -> tuple[tuple[slice, slice], NDArray[np.float32]]:
    """Return the window of `photo` that `mask` covers at `center`, and the opacity in it."""
    top, left = (coordinate - mask.width // 2 for coordinate in center)
    x0, y0, x1, y1 = mask.getbbox() or (0, 0, mask.width, mask.height)
    rows, columns = (
        slice(*np.clip([start, stop], 0, side).tolist())
        for start, stop, side in zip(
            (top + y0, left + x0), (top + y1, left + x1), photo.shape, strict=False
        )
    )
    box = (columns.start - left, rows.start - top, columns.stop - left, rows.stop - top)
    return (rows, columns), np.asarray(mask.crop(box), np.float32) / np.float32(255)


def _paint_region(region: _Region, rng: _Rng) -> Photo:
    """Prefer the photo's own colors, since a color that never occurs is trivial to detect."""
    channel_count = region.photo.shape[2]
    colors = rng.choice(region.photo.reshape(-1, channel_count), 8)
    if rng.random() < 0.4:
        colors = rng.uniform(0, 1, (2, 1)) + rng.normal(0, 0.08, (2, channel_count))
    color = colors[abs(colors - region.pixels.mean((0, 1))).sum(1).argmax()]
    opacity = rng.uniform(0.4, 1) if rng.random() < 0.4 else 1
    return np.asarray(region.pixels + opacity * (color - region.pixels), np.float32)


def _shade_region(region: _Region, rng: _Rng) -> Photo:
    sign = -1 if rng.random() < 0.6 else 0.7
    return region.pixels * math.exp(sign * sample_log_uniform(rng, 0.2, 1.5))


def _tint_region(region: _Region, rng: _Rng) -> Photo:
    gains, offsets = rng.standard_normal((2, region.photo.shape[2]), np.float32)
    return np.asarray(region.pixels * np.exp(0.3 * gains) + 0.04 * offsets)


def _graft_region(region: _Region, rng: _Rng) -> Photo:
    """Paste part of another photo, which may be rotated, or matched in brightness."""
    donor = np.rot90(region.donor, int(rng.integers(4)) if rng.random() < 0.6 else 0)
    height, width = region.pixels.shape[:2]
    if donor.shape[0] < height or donor.shape[1] < width:
        donor = region.donor
    top, left = rng.integers(donor.shape[0] - height + 1), rng.integers(donor.shape[1] - width + 1)
    patch = donor[top : top + height, left : left + width]
    matching = rng.uniform(0.5, 1) if rng.random() < 0.5 else 0
    return np.asarray(patch + matching * (region.pixels.mean((0, 1)) - patch.mean((0, 1))))


def _slip_region(region: _Region, rng: _Rng) -> Photo:
    """Displace the region's content, which breaks the lines that cross its border."""
    angle, distance = rng.uniform(0, math.tau), region.radius * rng.uniform(0.2, 1)
    pixels = region.photo
    for axis, share in enumerate((math.sin(angle), math.cos(angle))):
        indices = np.r_[region.window[axis]] + int(share * distance)
        pixels = pixels.take(indices, axis, mode="clip")
    return pixels


def _add_grain(region: _Region, rng: _Rng) -> Photo:
    height, width = region.pixels.shape[:2]
    shape = [int(side / sample_log_uniform(rng, 1, 12)) + 2 for side in (height, width)]
    noise = Image.fromarray(rng.standard_normal(shape, np.float32))
    grain = np.asarray(noise.resize((width, height), Image.Resampling.BICUBIC))[..., None]
    strength = sample_log_uniform(rng, 0.08, 0.5)
    return np.asarray(region.pixels * np.exp(strength * grain + rng.normal(0, 0.12)))


def _scale_detail(region: _Region, rng: _Rng) -> Photo:
    """Smooth or roughen the region's own texture."""
    sigmas = [sample_log_uniform(rng, 1, 8), sample_log_uniform(rng, 1, 8), 0]
    smooth: Photo = gaussian_filter(region.pixels, sigmas, truncate=2)
    gain = rng.uniform(0, 0.3) if rng.random() < 0.5 else rng.uniform(2, 4)
    return (smooth + gain * (region.pixels - smooth)) * math.exp(rng.normal(0, 0.12))


_FILLS: dict[FillName, Callable[[_Region, _Rng], Photo]] = {
    "paint": _paint_region,
    "shade": _shade_region,
    "tint": _tint_region,
    "graft": _graft_region,
    "slip": _slip_region,
    "grain": _add_grain,
    "detail": _scale_detail,
}
