"""Adds clearly visible defects to normal rows, to test a trained model of any family."""

import numpy as np

from oddsift.schema.images import convert_to_floats
from oddsift.schema.model_input import InputSpec, TableInput, Values

# Half-axes of an ellipse, as fractions of the image's sides.
_BLOT_RADIUS_RANGE, _SCRATCH_RADII = (0.08, 0.2), (0.45, 0.035)
# A model without a critic misses most blots, yet is far above chance, which a large patch shows.
_NOISE_RADIUS_RANGE = (0.3, 0.5)
# A multiple of the column's range.
_FAULT_SIZE_RANGE = (1.5, 3)


def add_defects(rows: Values, input_spec: InputSpec, rng: np.random.Generator) -> Values:
    """Return a copy of `rows` with one defect in each."""
    if isinstance(input_spec, TableInput):
        return _add_column_faults(rows, rng)
    # With the background at 0, an inverted data set gets the same defects.
    images = (
        input_spec.normalize_polarity(rows).reshape(len(rows), *input_spec.shape[:2], -1).copy()
    )
    for index, image in enumerate(images):
        _draw_defect(image, is_scratch=index % 3 == 0, is_noisy=index % 3 == 1, rng=rng)
    return input_spec.normalize_polarity(images.reshape(rows.shape))


def _draw_defect(image: Values, is_scratch: bool, is_noisy: bool, rng: np.random.Generator) -> None:
    """Fill an ellipse with noise, or with whichever of black and white differs from it more."""
    height, width = image.shape[:2]
    y = (np.arange(height)[:, None] - int(height * rng.uniform(0.25, 0.75))) / height
    x = (np.arange(width) - int(width * rng.uniform(0.25, 0.75))) / width
    radius_range = _NOISE_RADIUS_RANGE if is_noisy else _BLOT_RADIUS_RANGE
    radii = _SCRATCH_RADII if is_scratch else rng.uniform(*radius_range, 2)
    rotated = (x + 1j * y) * np.exp(1j * rng.uniform(0, np.pi))
    mask = np.hypot(rotated.real / radii[0], rotated.imag / radii[1]) <= 1
    is_dark = convert_to_floats(image[mask]).mean() < 0.5
    fill = rng.integers(0, 2, (mask.sum(), 1)) if is_noisy else is_dark
    image[mask] = fill * (255 if image.dtype == np.uint8 else 1)


def _add_column_faults(rows: Values, rng: np.random.Generator) -> Values:
    ranges, columns = np.ptp(rows, axis=0), rng.integers(0, rows.shape[1], len(rows))
    ranges = np.where(ranges > 0, ranges, np.maximum(abs(rows[0]), 1))
    sizes = rng.uniform(*_FAULT_SIZE_RANGE, len(rows)) * rng.choice([-1, 1], len(rows))
    faulty = rows.copy()
    faulty[np.arange(len(rows)), columns] += sizes * ranges[columns]
    return faulty
