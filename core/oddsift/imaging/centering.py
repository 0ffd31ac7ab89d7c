"""MNIST's preparation: fit the foreground into a box, maximize contrast, and center its mass."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from oddsift.imaging.background import Foreground, GrayImage, extract_foreground
from oddsift.schema.images import Pixels, Shape

MNIST_SHAPE, MNIST_BOX = (28, 28), 20
MAX_PAGE_SIDE = 2048
"""Larger pages are downsampled first. The smallest digit that is enlarged still fills the box."""

# The contrast that gets the largest gain, to full intensity. Lower contrast gets less gain.
_FULL_GAIN_CONTRAST = 0.5
_FOREGROUND_THRESHOLD = 0.2
# Fractions of the contrast: the bounding box's threshold, and the level that is set to zero.
EDGE_THRESHOLD, _BLACK_LEVEL = 0.25, 0.08
# A run with less than this fraction of the mass, this many pixels from the rest, is speckle.
_SPECKLE_FRACTION, _SPECKLE_GAP = 0.02, 2
# A smaller foreground is not enlarged: in pixels, and as a fraction of the page.
_MIN_DIGIT_SIDE, _MIN_DIGIT_FRACTION = 6, 0.01
# A fraction of the box. Thinner strokes are dilated, or downsampling would erase them.
_MIN_STROKE_WIDTH = 0.08
# Fractions of the foreground's longer side. Few MNIST digits are bolder, or have wider gaps.
_MAX_STROKE_WIDTH, _MIN_COVERAGE = 0.26, 0.8
# A fraction of the page height. A thinner full-height line is a fold or a streak, not a 1.
_MAX_STREAK_WIDTH = 0.04
_MAX_NOISE = 0.12
_SHARPENING_GAIN = 0.6
_SUPERSAMPLING = 4
_MIN_CENTERED_FRACTION = 0.8
# Fewer than 1 in 200 MNIST digits has a solid square of this fraction of the box, or this many
# more connected components than holes.
_SOLID_SIDE_FRACTION, _SPECKLED_EULER_NUMBER = 0.4, 4
_MAX_EMPTY_DEVIATION = 0.01


def center_digit(page: GrayImage, shape: Shape, box: int, keeps_defects: bool = False) -> GrayImage:
    """Return a light-on-dark image of `shape`, whose foreground's longer side is `box` pixels.

    Anything but strokes on a uniform background fills all of `shape` instead: scaled to `box`,
    a blob or part of a photo could be scored as a normal digit. See `CenterDigit` for
    `keeps_defects`.
    """
    foreground, noise = extract_foreground(page)
    digit = foreground
    blank = np.zeros(shape, np.uint8)
    page_height, min_side = len(digit), max(_MIN_DIGIT_SIDE, _MIN_DIGIT_FRACTION * max(digit.shape))
    threshold = max(min(float(digit.max()) / 2, _FOREGROUND_THRESHOLD), 5 * noise)
    if not (mask := digit > threshold).any():
        return _resize_page(page, foreground, shape) if keeps_defects else blank
    digit = digit[_find_bounds(mask, 2)]
    intensities = np.sort(digit[digit > threshold])
    contrast = float(intensities[len(intensities) * 9 // 10])
    digit = digit[_find_bounds(digit > max(EDGE_THRESHOLD * contrast, 4 * noise), 0)] / contrast
    is_uniform = noise < _MAX_NOISE and (digit < -EDGE_THRESHOLD).mean() < _SPECKLE_FRACTION
    digit = (digit - _BLACK_LEVEL).clip(0, 1 - _BLACK_LEVEL) / (1 - _BLACK_LEVEL)
    side, stroke_width = max(digit.shape), _estimate_stroke_width((3 * digit - 0.5).clip(0, 1))
    is_streak = len(digit) > 0.97 * page_height and digit.shape[1] < _MAX_STREAK_WIDTH * page_height
    is_digit = is_uniform and not is_streak and _is_handwriting(digit, stroke_width)
    if keeps_defects and not is_digit and contrast < _FULL_GAIN_CONTRAST and side >= min_side:
        return _resize_page(page, foreground, shape)
    max_scale = math.inf if side >= min_side else 1
    for target_side in (box, min(shape)) if is_digit else (min(shape),):
        resized = _resize_digit(digit, min(target_side / side, max_scale), stroke_width, box)
        if not (keeps_defects and _has_blot_or_speckle(resized, box)):
            break
    brightness = 255 * min(contrast / _FULL_GAIN_CONTRAST, 1) ** 2
    pixels = np.rint(resized * (brightness / resized.max())).astype(np.uint8)
    top, left = map(round, np.divide(shape, 2) - _compute_centroid(pixels + 1e-6))
    canvas = Image.fromarray(blank)
    canvas.paste(Image.fromarray(pixels), (left, top))
    return np.asarray(canvas)


def detect_common_box(images: Pixels) -> int | None:
    """Return the box of light-on-dark `images` (count, height, width), if they are centered."""
    mask = images > EDGE_THRESHOLD * (255 if images.dtype == np.uint8 else 1)
    sides = np.maximum(_measure_extents(mask.max(1)), _measure_extents(mask.max(2)))
    box = int(np.bincount(sides).argmax())
    offsets = _compute_centroid(images * mask + 1e-6) - np.array(images.shape[1:]) / 2
    is_centered = (abs(sides - box) <= 1) & (abs(offsets) < 0.7).all(1)
    is_valid_box = 2 * _MIN_DIGIT_SIDE <= box <= 0.9 * min(images.shape[1:])
    return box if is_valid_box and is_centered.mean() >= _MIN_CENTERED_FRACTION else None


def _find_bounds(mask: NDArray[np.bool_], padding: int) -> tuple[slice, slice]:
    rows = _find_span(mask.sum(1))
    columns = _find_span(mask[rows].sum(0))
    rows = _find_span(mask[:, columns].sum(1))
    return (
        slice(max(rows.start - padding, 0), rows.stop + padding),
        slice(max(columns.start - padding, 0), columns.stop + padding),
    )


def _find_span(pixel_counts: NDArray[np.intp]) -> slice:
    """Return the range from the first to the last nonzero run that is not speckle."""
    (indices,) = pixel_counts.nonzero()
    (gaps,) = (indices[1:] - indices[:-1] > _SPECKLE_GAP).nonzero()
    if len(gaps):
        runs = np.split(indices, gaps + 1)
        min_mass = _SPECKLE_FRACTION * max(pixel_counts[run].sum() for run in runs)
        indices = np.concatenate([run for run in runs if pixel_counts[run].sum() >= min_mass])
    return slice(indices[0], indices[-1] + 1)


def _is_handwriting(digit: Foreground, stroke_width: float) -> bool:
    side: int = max(digit.shape)
    covered_length = int((digit.max(axis=int(len(digit) == side)) > _BLACK_LEVEL).sum())
    return stroke_width < _MAX_STROKE_WIDTH * side and covered_length > _MIN_COVERAGE * side


def _has_blot_or_speckle(digit: Foreground, box: int) -> bool:
    mask = np.zeros((len(digit) + 2, digit.shape[1] + 2), bool)
    mask[1:-1, 1:-1] = digit > EDGE_THRESHOLD * digit.max()
    # The Euler number is the vertices minus the edges plus the faces of the foreground's pixels.
    horizontal, vertical = mask[1:] | mask[:-1], mask[:, 1:] | mask[:, :-1]
    vertices = horizontal[:, 1:] | horizontal[:, :-1]
    if vertices.sum() - horizontal.sum() - vertical.sum() + mask.sum() >= _SPECKLED_EULER_NUMBER:
        return True
    side = math.ceil(_SOLID_SIDE_FRACTION * box)
    return side <= min(digit.shape) and bool(
        sliding_window_view(mask, (side, side)).all((2, 3)).any()
    )


def _resize_page(page: GrayImage, foreground: Foreground, shape: Shape) -> GrayImage:
    """Return a page without strokes on mid-gray, which keeps noise and defocus recognizable.

    An empty page gives a blank image, since its shading would resemble defocus.
    """
    resized_page, resized_foreground = (
        np.asarray(Image.fromarray(image).resize((shape[1], shape[0]), Image.Resampling.HAMMING))
        for image in (page, foreground)
    )
    if resized_foreground.std() < _MAX_EMPTY_DEVIATION:
        return np.zeros(shape, np.uint8)
    pixels: GrayImage = (resized_page - resized_page.mean() + 128).clip(0, 255).astype(np.uint8)
    return pixels


def _resize_digit(digit: Foreground, scale: float, stroke_width: float, box: int) -> Foreground:
    if scale == 1:
        return digit
    width, height = (_SUPERSAMPLING * max(round(side * scale), 1) for side in digit.shape[::-1])
    digit = np.asarray(Image.fromarray(digit).resize((width, height), Image.Resampling.BICUBIC))
    # Compensate only for interpolation blur, so that defocus is still detected.
    digit = ((digit / digit.max() - 0.5) * (1 + _SHARPENING_GAIN * min(scale, 3)) + 0.5).clip(0, 1)
    image = Image.fromarray(digit)
    if (radius := round(_SUPERSAMPLING * (_MIN_STROKE_WIDTH * box - scale * stroke_width) / 2)) > 0:
        image = image.filter(ImageFilter.MaxFilter(2 * radius + 1))
    return np.asarray(image.reduce(_SUPERSAMPLING))


def _estimate_stroke_width(digit: Foreground) -> float:
    """A stroke's area is its width times half its perimeter."""
    padded = np.zeros((len(digit) + 2, digit.shape[1] + 2), np.float32)
    padded[1:-1, 1:-1] = digit
    origin = padded[:-1, :-1]
    gradient = np.sqrt(np.square(padded[1:, :-1] - origin) + np.square(padded[:-1, 1:] - origin))
    return float(2 * digit.sum() / gradient.sum())


def _compute_centroid(images: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return the row and column of each image's center of mass, with shape (..., 2)."""
    projections = (images.sum(-1), images.sum(-2))
    return np.stack([mass @ np.arange(mass.shape[-1]) / mass.sum(-1) for mass in projections], -1)


def _measure_extents(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    extents: NDArray[np.intp] = mask.shape[1] - mask[:, ::-1].argmax(1) - mask.argmax(1)
    return extents
