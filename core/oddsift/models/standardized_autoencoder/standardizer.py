"""Standardizes each value with its center and scale in the training data."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# In standard deviations. Any value this large is an outlier, and float32 could overflow beyond it.
_MAX_MAGNITUDE = 1e6


class Standardizer(NamedTuple):
    """Uses float64, on the host: with a large offset, float32 would lose the variation."""

    center: NDArray[np.float64]
    scale: NDArray[np.float64]

    def standardize_rows(self, rows: NDArray[Any]) -> NDArray[np.float32]:
        # In place on one copy, which is eight times the size of uint8 rows.
        values = rows / 255 if rows.dtype == np.uint8 else rows.astype(np.float64)
        values -= self.center
        values /= self.scale
        return values.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=values).astype(np.float32)
