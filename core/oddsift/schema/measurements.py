"""Validates callers' tables, and converts them to rows of measurements."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsift.errors import InputError, format_names

Measurements = NDArray[np.float64]

MAX_MAGNITUDE = 1e150
"""Its square, and so a variance, is still finite."""


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return one key for `Sepal Length`, `sepal_length` and `sepal.length`."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    # Between digits a separator is significant, and a leading - is a sign.
    return re.sub(r"\s+|(?<=[^\W\d])[_.-]+|[_.-]+(?=[^\W\d])", "", folded)


def find_columns(expected: Sequence[str], header: Iterable[Any]) -> list[int]:
    """Return the index in `header` of each name in `expected`."""
    names = [*map(str, header)]
    indices_by_key = defaultdict(list)
    for index, name in enumerate(names):
        indices_by_key[normalize_name(name)].append(index)
    matches = [indices_by_key[normalize_name(name)] for name in expected]
    if missing := [name for name, indices in zip(expected, matches, strict=True) if not indices]:
        raise InputError(
            f"there is no column {format_names(missing)}; there are {format_names(names)}"
        )
    if repeats := [names[index] for indices in matches if indices[1:] for index in indices]:
        raise InputError(
            f"columns are matched by name, and these share one: {format_names(repeats)}"
        )
    return [indices[0] for indices in matches]


def validate_measurements(table: Any, columns: Sequence[str]) -> Measurements:
    """Match named columns by name. A plain array must be in the order of `columns`."""
    try:
        array = np.asarray(_select_columns(table, columns))
        if array.dtype.kind not in "biufO":
            raise TypeError(f"the dtype is {array.dtype}")
        values = array.astype(np.float64, copy=False)
    except InputError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"measurements must be one table of numbers: {error}") from error
    if not (is_valid := abs(values) < MAX_MAGNITUDE).all():
        row, column = divmod(int(is_valid.argmin()), len(columns))
        raise InputError(
            f"row {row} has {values.flat[is_valid.argmin()]} for {columns[column]!r}: measurements "
            f"can't be missing, NaN or over {MAX_MAGNITUDE:g}"
        )
    return values


def reshape_measurements(values: NDArray[Any], columns: Sequence[str]) -> NDArray[Any]:
    if values.shape[-1:] != (len(columns),) or values.ndim > 2:
        raise InputError(
            f"wrong shape {values.shape}: the model takes rows of {len(columns)} measurements, "
            f"which are {format_names(columns)}"
        )
    return values.reshape(-1, len(columns))


def _select_columns(table: Any, columns: Sequence[str]) -> Any:
    if isinstance(table, list | tuple) and table and isinstance(table[0], Mapping):
        return [_select_columns(row, columns) for row in table]
    if hasattr(table, "keys"):  # A dict, or one of pandas' tables or rows.
        names = list(table.keys())
    elif isinstance(table, np.ndarray | np.void) and table.dtype.names:
        names = list(table.dtype.names)
    elif hasattr(table, "schema"):  # Arrow and Polars.
        names = list(getattr(table, "column_names", None) or table.columns)
    else:
        return table
    return np.stack([table[names[index]] for index in find_columns(columns, names)], -1)
