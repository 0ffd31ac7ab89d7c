"""Validates callers' image arrays, and flattens them to rows."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from oddsift.errors import InputError

Shape = tuple[int, ...]
"""One image's shape: (height, width) for grayscale, or (height, width, channels)."""

Pixels = NDArray[Any]
"""uint8 in 0..255, or float32 in 0..1."""

Background = Literal["dark", "light"]

# Resizing and normalizing can leave floats this far outside 0..1.
_RANGE_TOLERANCE = 1e-5
_RANGE_ADVICE = "pass uint8 in 0..255 or floats in 0..1"


def validate_pixels(images: object) -> Pixels:
    """Validate the values, not the shape. The dtype determines the range, never the content."""
    try:
        array = np.asarray(images)
    except (ValueError, TypeError) as error:
        raise InputError(f"the images don't form one array of equal shapes: {error}") from error
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "b":
        return np.where(array, np.uint8(255), np.uint8(0))
    if array.dtype.kind in "iu":
        raise InputError(f"the value range of {array.dtype} images is ambiguous: {_RANGE_ADVICE}")
    if array.dtype.kind != "f":
        raise InputError(
            f"images must be numbers, not {array.dtype}: `prepare` converts image files"
        )

    low, high = (array.min(), array.max()) if array.size else (0, 0)
    if not (math.isfinite(low) and math.isfinite(high)):
        index = np.unravel_index(np.isfinite(array).argmin(), array.shape)
        raise InputError(f"the images contain NaN or infinity, first at {list(map(int, index))}")
    if low < -_RANGE_TOLERANCE or high > 1 + _RANGE_TOLERANCE:
        raise InputError(
            f"the value range is ambiguous: these floats span {low:g}..{high:g}; {_RANGE_ADVICE}"
        )
    return array.astype(np.float32, copy=False)


def flatten_images(pixels: Pixels, shape: Shape) -> Pixels:
    """Reshape one image or a batch to (images, values), with channels last."""
    value_count = math.prod(shape)
    channels_last = shape if len(shape) == 3 else (*shape, 1)
    channels_first = (channels_last[2], *shape[:2])
    for image_shape in (pixels.shape[1:], pixels.shape):
        if image_shape in (shape, (value_count,), channels_last):
            return pixels.reshape(-1, value_count)
        if image_shape == channels_first:
            return np.moveaxis(pixels, -3, -1).reshape(-1, value_count)
    raise InputError(
        f"wrong shape {pixels.shape}: the model takes images of shape {shape}, as "
        f"(n, {', '.join(map(str, shape))}), as (n, {value_count}), with a channel axis, "
        "or one alone. Arrays are never resized: pass image files, or use `prepare`"
    )


def convert_to_floats(pixels: Pixels) -> Pixels:
    return pixels / np.float32(255) if pixels.dtype == np.uint8 else pixels


def detect_background(pixels: Pixels) -> Background:
    midpoint = 127 if pixels.dtype == np.uint8 else 0.5
    return "light" if 2 * np.count_nonzero(pixels > midpoint) > pixels.size else "dark"


def normalize_polarity(pixels: Pixels, background: Background) -> Pixels:
    """Invert `pixels` if `background` is light, so that the background is 0."""
    if background == "dark":
        return pixels
    return 255 - pixels if pixels.dtype == np.uint8 else 1 - pixels


def infer_image_shape(batch_shape: Shape) -> Shape:
    """Return one image's shape from a training set's, for which there is no manifest yet."""
    match batch_shape:
        case (_, length) if length > 1 and math.isqrt(length) ** 2 == length:
            return (math.isqrt(length), math.isqrt(length))
        case (_, height, width) | (_, height, width, 1) | (_, 1, height, width) if height * width:
            return (height, width)
        case (_, height, width, 3) | (_, 3, height, width) if height * width:
            return (height, width, 3)
    raise InputError(
        f"wrong shape {batch_shape}: training takes (n, height, width), that with an axis of "
        "1 or 3 channels, or flattened square images"
    )
