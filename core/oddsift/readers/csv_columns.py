"""Selects the value columns and the label column of a CSV file."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise

from oddsift.errors import InputError, format_names
from oddsift.readers.chunks import ReadOptions
from oddsift.readers.csv_header import CsvLayout
from oddsift.readers.csv_numbers import parse_number
from oddsift.schema.labels import parse_label
from oddsift.schema.measurements import find_columns, normalize_name
from oddsift.schema.model_input import ImageInput, InputSpec, Resize, TableInput

LABEL_NAMES = ("label", "labels", "class", "category", "target", "digit", "species", "class_id")

_LABEL_KEYS = {*map(normalize_name, LABEL_NAMES)}
_ID_NAME = re.compile(r"(?i:|#|id|index|idx|row|unnamed: \d+|.*[\W_]id)|.*[a-z]I[dD]")
_PIXEL_NAME = re.compile(r"(pixel|pix|px)?[\W_]*\d+([x_]\d+)?", re.IGNORECASE)
_DATE_OR_TIME = re.compile(r"\d+[-/.:]\d+[-/.: ]?\d*.*")
_MIN_PIXEL_COUNT = 64
_MIN_COUNTER_ROWS = 20
_MAX_CLASS_COUNT = 100

_Selection = tuple[list[int], int | None]  # Value indices in the model's order, and label index.


def is_label_name(name: str) -> bool:
    return normalize_name(name) in _LABEL_KEYS


def select_columns(layout: CsvLayout, input_spec: InputSpec, options: ReadOptions) -> _Selection:
    if isinstance(input_spec, ImageInput):
        indices, label_index = _select_pixel_columns(layout, input_spec.value_count, options)
    else:
        if layout.header is None:
            raise InputError(f"it needs a header row that names {format_names(input_spec.columns)}")
        indices = find_columns(input_spec.columns, layout.names)
        keys = [*map(normalize_name, layout.names)]
        label_key = input_spec.label_column and normalize_name(input_spec.label_column)
        label_index = keys.index(label_key) if label_key and label_key in keys else None
        if options.label_column:
            label_index = _find_label_by_name(layout, options)
    return indices, None if options.ignore_labels else label_index


def infer_input_spec(layout: CsvLayout, options: ReadOptions, columns: Sequence[str]) -> InputSpec:
    """Return the input of a model trained on this table. `columns` are the `--column` values."""
    if not columns and (side := _infer_image_side(layout)):
        return ImageInput((side, side), "dark", Resize())
    if layout.header is None:
        raise InputError("its rows are not square images, and measurements need a header row")
    indices = find_columns(columns, layout.names)
    label_index = _find_label_by_name(layout, options)
    if label_index in indices or (label_index is None and not options.ignore_labels):
        label_index = _find_categorical_column(layout)
    indices = indices or [
        index
        for index in _list_value_candidates(layout, label_index)
        if index in layout.numeric_indices and not _is_counter(layout.columns[index])
    ]
    if not indices:
        raise InputError(f"no column holds measurements: there are {format_names(layout.names)}")
    names = tuple(layout.names[index] for index in indices)
    find_columns(names, layout.names)  # Rejects duplicate names.
    label_name = None if label_index is None or options.ignore_labels else layout.names[label_index]
    return TableInput(names, label_name)


def _find_label_by_name(layout: CsvLayout, options: ReadOptions) -> int | None:
    if name := options.label_column:
        column_numbers = [str(index + 1) for index in range(len(layout.columns))]
        return find_columns([name], layout.names if layout.header else column_numbers)[0]
    return None if options.ignore_labels else _get_unique_label(_list_label_columns(layout), layout)


def _list_label_columns(layout: CsvLayout) -> list[int]:
    named = [index for index in layout.nonempty_indices if is_label_name(layout.names[index])]
    # A `target` column with non-integer values is a measurement.
    return [i for i in named if i not in layout.numeric_indices or _parse_ints(layout.columns[i])]


def _list_value_candidates(layout: CsvLayout, label_index: int | None) -> list[int]:
    excluded = {label_index, *_list_label_columns(layout)}
    return [i for i in layout.nonempty_indices if i not in excluded and not _is_id(layout, i)]


def _find_categorical_column(layout: CsvLayout) -> int | None:
    candidates = []
    for index in layout.nonempty_indices:
        cells = [cell.strip() for cell in layout.columns[index] if cell.strip()]
        has_repeats = 2 * len(set(cells)) <= len(cells) > len(layout.columns[index]) / 2
        is_text = not (index in layout.numeric_indices or any(map(_DATE_OR_TIME.fullmatch, cells)))
        if has_repeats and is_text and not _is_id(layout, index):
            candidates.append(index)
    return _get_unique_label(candidates, layout)


def _get_unique_label(candidates: list[int], layout: CsvLayout) -> int | None:
    if len(candidates) > 1:
        names = format_names([*map(layout.format_column, candidates)])
        hint = "with its name, or --no-labels" if layout.header else "with its number"
        raise InputError(f"the labels may be in {names}: pass --label-column {hint}")
    return candidates[0] if candidates else None


def _infer_image_side(layout: CsvLayout) -> int | None:
    pixel_name_count = sum(bool(_PIXEL_NAME.fullmatch(name)) for name in layout.names)
    column_count = pixel_name_count if layout.header else len(layout.nonempty_indices)
    side = math.isqrt(column_count)
    if side**2 < _MIN_PIXEL_COUNT or column_count - side**2 > 1:
        return None
    # A spectrum's column names are numbers too, but they don't start at 0 or 1.
    min_number = min((int(name) for name in layout.names if name.isdecimal()), default=0)
    return side if min_number <= 1 else None


def _select_pixel_columns(layout: CsvLayout, pixel_count: int, options: ReadOptions) -> _Selection:
    label_index = _find_label_by_name(layout, options)
    indices = _list_value_candidates(layout, label_index)
    named = [index for index in indices if _PIXEL_NAME.fullmatch(layout.names[index])]
    if len(named) == pixel_count:
        if label_index is None and not options.ignore_labels:
            label_index = _get_unique_label([*set(indices) - set(named)], layout)
        # The columns may be in lexicographic order: pixel1, pixel10, pixel100.
        named.sort(key=lambda index: [*map(int, re.findall(r"\d+", layout.names[index]))])
        return named, label_index
    if len(indices) == pixel_count + 1 and label_index is None:
        label_index = _find_label_at_ends(layout, [indices[0], indices[-1]])
        indices.remove(label_index)
    if len(indices) != pixel_count:
        raise InputError(f"it has {len(indices):,} columns of values; expected {pixel_count:,}")
    return indices, label_index


def _find_label_at_ends(layout: CsvLayout, ends: list[int]) -> int:
    """Class labels are consecutive from 0 or 1. A corner pixel is always 0, or widely spread."""
    if text_indices := [index for index in ends if index not in layout.numeric_indices]:
        return text_indices[0]
    values = {index: set(_parse_ints(layout.columns[index]) or [-1]) for index in ends}
    candidates = [i for i in ends if values[i] != {0} and values[i] <= set(range(_MAX_CLASS_COUNT))]
    dense = [index for index in candidates if 2 * len(values[index]) > max(values[index])]
    label_index = _get_unique_label(dense or candidates, layout)
    return ends[0] if label_index is None else label_index


def _is_id(layout: CsvLayout, index: int) -> bool:
    return layout.header is not None and bool(_ID_NAME.fullmatch(layout.names[index]))


def _is_counter(cells: list[str]) -> bool:
    """Detect a row number or a timestamp, which would make every later row an outlier."""
    numbers = _parse_ints(cells)
    return len(numbers) >= _MIN_COUNTER_ROWS and all(a < b for a, b in pairwise(numbers))


def _parse_ints(cells: list[str]) -> list[int]:
    """Return the numbers in `cells` if all are integers, and otherwise an empty list."""
    texts = [str(parse_label(cell)) for cell in cells if parse_number(cell)]
    return [*map(int, texts)] if all(re.fullmatch(r"-?\d{1,20}", text) for text in texts) else []
