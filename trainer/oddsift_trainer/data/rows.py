"""Rows that are read on demand, so that resident memory doesn't grow with the training set."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsift.artifacts.calibration_record import compute_checksums
from oddsift.errors import InputError
from oddsift.schema.model_input import InputSpec, Values

Indices = NDArray[np.intp]

MAX_COPIED_BYTES = 128 << 20
"""A larger set of rows is a `RowView`."""
_MAX_LOADED_BYTES = 8 << 30
_BLOCK_BYTES = 16 << 20


@dataclass(frozen=True, eq=False)
class RowView:
    """Indexing by a slice, a mask or an index array returns an array of only those rows."""

    read_rows: Callable[[Indices], Values]
    indices: Indices
    row_size: int
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.row_size

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, key: slice | NDArray[Any] | list[int]) -> Values:
        return self.read_rows(self.indices[key])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Values:
        """Load every row, for a family that samples its batches from device memory."""
        if len(self) * get_row_bytes(self) > _MAX_LOADED_BYTES:
            raise InputError(
                "this preset holds its images in memory, and these are over "
                f"{_MAX_LOADED_BYTES >> 30} GiB: use fewer images, or --preset photo"
            )
        return np.asarray(self[:], dtype)


Rows = Values | RowView
"""Flat rows. Index them in batches: `np.asarray` loads them all."""


def get_row_bytes(rows: Rows) -> int:
    return int(rows.shape[1] * rows.dtype.itemsize)


def select_rows(rows: Rows, indices: Indices) -> Rows:
    """Return `rows[indices]`: an array if it is small, and otherwise a view."""
    if len(indices) * get_row_bytes(rows) <= MAX_COPIED_BYTES:
        return rows[indices]
    if isinstance(rows, RowView):
        return replace(rows, indices=rows.indices[indices])
    return RowView(rows.__getitem__, indices, rows.shape[1], rows.dtype)


def iterate_blocks(rows: Rows, max_bytes: int = _BLOCK_BYTES) -> Iterator[slice]:
    """Yield slices of bounded size that cover `rows`, and one empty slice if there are none."""
    block_rows = max(max_bytes // get_row_bytes(rows), 1)
    return (slice(start, start + block_rows) for start in range(0, len(rows) or 1, block_rows))


def compute_row_checksums(rows: Rows, input_spec: InputSpec) -> NDArray[np.uint32]:
    blocks = iterate_blocks(rows)
    return np.concatenate([compute_checksums(rows[block], input_spec) for block in blocks])


def sample_rows(rows: Rows, max_count: int) -> Values:
    """Return at most `max_count` evenly spaced rows, and at most one block's bytes."""
    count = min(max_count, max(_BLOCK_BYTES // get_row_bytes(rows), 1))
    return rows[:: max(-(-len(rows) // count), 1)]
