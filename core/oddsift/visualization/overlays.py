"""Draws an anomaly map over its image, on one fixed scale for all images and families.

Level 1 is about the highest that normal images reach, and level 2 is a clear defect. A family with
no reconstruction returns its map in levels. For any other, the level follows from the residual.
"""

import math

import numpy as np
from PIL import Image

from oddsift.schema.images import Pixels, convert_to_floats
from oddsift.schema.model_input import Values
from oddsift.visualization.thumbnails import MAX_SMALL_SIDE, create_thumbnail

# The residual at level 1, relative to the image's contrast. A typical normal digit stays below it.
_UNIT_RESIDUAL = 0.5
# Without this minimum, a nearly uniform image would show its noise as defects.
_MIN_CONTRAST = 0.25
# The tint's RGBA color at each of these levels. The image stays visible through it.
_TINT_LEVELS = (0.8, 1.2, 2.0)
_TINT_COLORS = ((255, 230, 0, 0), (255, 190, 0, 90), (255, 0, 60, 140))
# Any tint is invisible on an image of its own color, but a white and black outline is not.
_OUTLINE_LEVEL = 1.5
_PIXELS_PER_OUTLINE_WIDTH = 320
# Levels are stored as 8-bit images.
_STEPS_PER_LEVEL = 100
_PALETTE = np.column_stack(
    [
        np.interp(np.arange(256) / _STEPS_PER_LEVEL, _TINT_LEVELS, channel)
        for channel in zip(*_TINT_COLORS, strict=True)
    ]
).astype(np.uint8)


def draw_overlay(
    pixels: Pixels,
    anomaly_map: Values,
    reconstruction: Values | None,
    max_side: int = MAX_SMALL_SIDE,
) -> Image.Image:
    """Return an RGB image: reduced to `max_side`, or enlarged by an integer factor up to it."""
    image = create_thumbnail(pixels, max_side).convert("RGB")
    factor = max_side // max(image.size)
    image = image.resize((factor * image.width, factor * image.height), Image.Resampling.NEAREST)
    levels = _resize_levels(_compute_levels(pixels, anomaly_map, reconstruction), image.size)

    tint = Image.fromarray(_PALETTE.take(levels, axis=0))
    image.paste(tint, mask=tint)
    if (is_defect := levels >= _OUTLINE_LEVEL * _STEPS_PER_LEVEL).any():
        _draw_outline(image, is_defect)
    return image


def _draw_outline(image: Image.Image, is_defect: Values) -> None:
    """The outline surrounds a defect, or covers its rim where it reaches the image's border."""
    width = math.ceil(max(image.size) / _PIXELS_PER_OUTLINE_WIDTH)
    for color, radius, depth in (("white", width, 2 * width), ("black", 2 * width, width)):
        rim = is_defect.copy()
        rim[depth:-depth, depth:-depth] = False
        ring = _dilate_array(is_defect, radius) & ~_dilate_array(is_defect, radius - width)
        image.paste(color, mask=Image.fromarray(ring | rim))


def _compute_levels(pixels: Pixels, anomaly_map: Values, reconstruction: Values | None) -> Values:
    if reconstruction is None:
        return anomaly_map
    # Such a family's own map may be in standardized units.
    original, reconstruction = convert_to_floats(pixels), reconstruction.clip(0, 1)
    # Normal images have large residuals along their edges, so a shift of one pixel is tolerated.
    pairs = ((original, reconstruction), (reconstruction, original))
    excesses = [sign * a - _dilate_array(sign * b, 1) for a, b in pairs for sign in (1, -1)]
    residual: Values = np.atleast_3d(np.max(excesses, 0).clip(0)).mean(2)
    contrast = max(float(np.ptp(original)), float(np.ptp(reconstruction)), _MIN_CONTRAST)
    return residual / (_UNIT_RESIDUAL * contrast)


def _resize_levels(levels: Values, size: tuple[int, int]) -> Values:
    """Reduce by the maximum, since a mean would erase a defect of a few pixels."""
    steps = (np.nan_to_num(levels).clip(0, 255 / _STEPS_PER_LEVEL) * _STEPS_PER_LEVEL).round()
    for axis, length in enumerate(size[::-1]):
        # When enlarging, the starts repeat, and `reduceat` then repeats the element.
        steps = np.maximum.reduceat(steps, np.arange(length) * levels.shape[axis] // length, axis)
    return np.asarray(steps, np.uint8)


def _dilate_array(array: Values, radius: int) -> Values:
    """Return the maximum within `radius` pixels. Pillow's `MaxFilter` is many times slower."""
    array = array.copy()
    for view in (array, array.swapaxes(0, 1)) * radius:
        np.maximum(view[1:], view[:-1], out=view[1:])
        np.maximum(view[:-1], view[1:], out=view[:-1])
    return array
