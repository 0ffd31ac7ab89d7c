"""Reads a CSV file of pixels or of measurements. Invalid rows are reported and skipped."""

import logging
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from oddsift.errors import InputError, format_names
from oddsift.readers.chunks import InputChunk, ReadOptions, ReadRequest
from oddsift.readers.csv_columns import LABEL_NAMES, infer_input_spec, select_columns
from oddsift.readers.csv_header import CsvLayout, detect_layout
from oddsift.readers.csv_numbers import NumberCache, describe_invalid_number
from oddsift.readers.csv_rows import CsvFile, Row, group_records, open_csv
from oddsift.schema.labels import Label
from oddsift.schema.measurements import MAX_MAGNITUDE
from oddsift.schema.model_input import ImageInput, InputSpec, TableInput, Values
from oddsift.utils.text import escape_surrogates

log = logging.getLogger(__name__)


def infer_csv_input(path: Path, options: ReadOptions, columns: Sequence[str]) -> InputSpec:
    with open_csv(path) as file:
        layout = _read_layout(file, options, columns)
        spec = infer_input_spec(layout, options, columns)
    if isinstance(spec, TableInput):
        used_names = {*spec.columns, spec.label_column}
        unused = [i for i in layout.nonempty_indices if layout.names[i] not in used_names]
        log.info(
            f"the measurements are {format_names(spec.columns)}"
            + f"; the labels are in {spec.label_column!r}" * bool(spec.label_column)
            + f"; ignored: {format_names([*map(layout.format_column, unused)])}" * bool(unused)
        )
    return spec


def read_csv(path: Path, request: ReadRequest) -> Iterator[InputChunk]:
    spec, source, start = request.input_spec, escape_surrogates(path), 0
    assert spec
    with open_csv(path) as file:
        columns = spec.columns if isinstance(spec, TableInput) else ()
        layout = _read_layout(file, request.options, columns)
        parser = _RowParser(layout, file.delimiter, spec, request)
        if layout.units:
            log.info(f"{source}: skipped the units row {format_names(layout.units)}")
        if parser.label_index is not None and not request.for_training:
            log.info("%r has labels, so each row is scored as its labeled class", source)
        body = islice(file.records, layout.data_start, None)
        # Concatenated files repeat their header.
        records = (record for record in body if record.cells != layout.header)
        block_rows, chunk_rows = request.compute_row_counts(spec.value_count, value_bytes=8)
        for block in group_records(records, block_rows):
            chunk, errors = parser.parse_rows([record.cells for record in block], source, start)
            for index in sorted(errors):
                message = f"can't read {path}, line {block[index].line_number}{errors[index]}"
                request.progress.report_error(InputError(message))
            request.progress.report_fraction(f"reading {source}", file.get_fraction_read())
            yield from chunk.split_rows(chunk_rows)
            start += len(block)


def _read_layout(file: CsvFile, options: ReadOptions, columns: Sequence[str]) -> CsvLayout:
    # Only a name that contains a letter distinguishes a header from data.
    names = [*LABEL_NAMES, options.label_column or "", *columns]
    layout = detect_layout(file.sample, [name for name in names if name.upper() != name.lower()])
    if not layout.numeric_indices:
        raise InputError("it has no rows of numbers, and is not an image, IDX, .npy or .npz file")
    return layout


class _RowParser:
    def __init__(
        self, layout: CsvLayout, delimiter: str, input_spec: InputSpec, request: ReadRequest
    ) -> None:
        self._layout, self._input_spec = layout, input_spec
        self._value_indices, self.label_index = select_columns(layout, input_spec, request.options)
        # Spreadsheets may omit trailing empty cells, but an omitted number shifts later columns.
        self._min_cell_count = max(*layout.numeric_indices, *self._value_indices) + 1
        sample = {cell for index in self._value_indices for cell in layout.columns[index]}
        self._numbers = NumberCache(sample, delimiter, request.options.decimal)
        self._resolve_label = lru_cache(maxsize=4096)(request.resolve_label)
        self._range = (-MAX_MAGNITUDE, MAX_MAGNITUDE)
        if isinstance(input_spec, ImageInput):
            max_value = np.nanmax([0, *map(self._numbers.__getitem__, sample)])
            self._range = (0, 1 if 0 < max_value <= 1 else 255)

    def parse_rows(
        self, rows: list[Row], source: str, start: int
    ) -> tuple[InputChunk, dict[int, str]]:
        """Return the valid rows, and an error message for the index of each invalid row."""
        errors, labels = {}, {}
        for index, row in enumerate(rows):
            try:
                labels[index] = self._parse_label(row)
            except InputError as error:
                errors[index] = f": {error}"
        indices = np.array([*labels], np.intp)

        # The repeated index makes `itemgetter` return a tuple even for a single column.
        get_cells = itemgetter(*self._value_indices, self._value_indices[0])
        cells = chain.from_iterable(get_cells(rows[index]) for index in labels)
        values = np.fromiter(map(self._numbers.__getitem__, cells), np.float64)
        values = values.reshape(len(labels), len(self._value_indices) + 1)[:, :-1]
        in_range = (values >= self._range[0]) & (values <= self._range[1])
        is_valid = in_range.all(1)
        for index, mask in zip(indices[~is_valid].tolist(), in_range[~is_valid], strict=True):
            errors[index] = self._describe_error(rows[index], self._value_indices[mask.argmin()])
            del labels[index]
        row_labels = None if self.label_index is None else [*labels.values()]
        sources, row_indices = [source] * len(labels), (start + indices[is_valid]).tolist()
        chunk = InputChunk(sources, row_indices, self._cast_values(values[is_valid]), row_labels)
        return chunk, errors

    def _parse_label(self, row: Row) -> Label | None:
        """Check the cell count first, since a misaligned row has no reliable label."""
        width, index = len(self._layout.columns), self.label_index
        has_extra_cells = len(row) > width and any(map(str.strip, row[width:]))
        if len(row) < self._min_cell_count or has_extra_cells:
            raise InputError(f"it has {len(row)} cells, and the table has {width} columns")
        return self._resolve_label(row[index]) if index is not None and index < len(row) else None

    def _describe_error(self, row: Row, index: int) -> str:
        value, (low, high) = self._numbers[row[index]], self._range
        range_error = f"{value:g} is not in {low:g}..{high:g}"
        cause = describe_invalid_number(row[index]) if np.isnan(value) else range_error
        return f", {format_names([self._layout.format_column(index)])}: {cause}"

    def _cast_values(self, values: Values) -> Values:
        if isinstance(self._input_spec, TableInput):
            return values
        is_unit_range = self._range[1] == 1
        return values.astype(np.float32) if is_unit_range else np.rint(values).astype(np.uint8)
