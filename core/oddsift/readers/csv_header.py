"""Locates a CSV file's header and data rows, below any title rows."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from oddsift.readers.csv_numbers import parse_number
from oddsift.readers.csv_rows import Row
from oddsift.schema.measurements import normalize_name

_MISSING_VALUES = {"", "na", "n/a", "nan", "null", "none", "-", "?", "#n/a"}
_MIN_RANGE_HEADER_LENGTH = 3
_MAX_SAMPLE_CELLS = 1 << 20


@dataclass(frozen=True)
class CsvLayout:
    header: Row | None
    data_start: int
    columns: list[Row]
    """Each column's cells in the first data rows."""
    units: Row | None = None

    @cached_property
    def names(self) -> list[str]:
        names = [" ".join(cell.split()) for cell in self.header or ()]
        return names + [""] * (len(self.columns) - len(names))

    @cached_property
    def nonempty_indices(self) -> list[int]:
        """A trailing delimiter, for example, creates an empty column."""
        pairs = enumerate(zip(self.names, self.columns, strict=True))
        return [index for index, (name, cells) in pairs if name or any(map(str.strip, cells))]

    @cached_property
    def numeric_indices(self) -> set[int]:
        return {index for index, cells in enumerate(self.columns) if _is_numeric(cells)}

    def format_column(self, index: int) -> str:
        return self.names[index] or f"column {index + 1}"


def detect_layout(rows: list[Row], known_names: Collection[str]) -> CsvLayout:
    """Any of `known_names` identifies a header, even if its other names are numbers."""
    width = Counter(map(len, rows[::-1])).most_common(1)[0][0]
    known_keys = {*map(normalize_name, known_names)}
    tail_columns = _transpose_rows(rows[len(rows) // 2 :], width)
    numeric_indices = [index for index, cells in enumerate(tail_columns) if _is_numeric(cells)]

    def has_numbers(row: Row) -> bool:
        cells = (row[index] for index in numeric_indices if index < len(row))
        return 2 * sum(bool(parse_number(cell)) for cell in cells) > len(numeric_indices)

    start = next((index for index, row in enumerate(rows) if has_numbers(row)), len(rows))
    # A title row and a units row both have fewer distinct cells than the header.
    name_counts = [len({*map(str.strip, row)} - {""}) for row in rows[:start]]
    candidates = [i for i in reversed(range(start)) if 2 * name_counts[i] > len(numeric_indices)]
    header_index = max(candidates, key=name_counts.__getitem__, default=None)
    if header_index is None and rows[start:]:
        has_known_name = known_keys & {*map(normalize_name, rows[start])}
        header_index = start if has_known_name or _is_range_header(rows[start]) else None
    if header_index is not None:
        header, body = rows[header_index], rows[header_index + 1 :]
        units = body.pop(0) if start == header_index + 2 and _is_units_row(body[0]) else None
        columns = _transpose_rows([row for row in body if row != header], len(header))
        return CsvLayout(header, len(rows) - len(body), columns, units)
    # A row with too many nonempty cells for a title is data, even if it is invalid.
    start = next((i for i in range(start) if 2 * sum(map(bool, rows[i])) > width), start)
    return CsvLayout(None, start, _transpose_rows(rows[start:], width))


def _is_units_row(row: Row) -> bool:
    cells = {cell.strip().lower() for cell in row} - {"", "-"}
    return bool(cells) and not (cells & _MISSING_VALUES or any(map(parse_number, cells)))


def _transpose_rows(rows: list[Row], width: int) -> list[Row]:
    sample = (row[:width] for row in rows[: 1 + _MAX_SAMPLE_CELLS // width])
    return [list(cells[:-1]) for cells in zip_longest(*sample, [""] * width, fillvalue="")]


def _is_numeric(cells: Row) -> bool:
    """Decide by majority, so that an invalid cell rejects its row and not its column."""
    counts = Counter(cells)
    present = [cell for cell in counts if cell.strip().lower() not in _MISSING_VALUES]
    number_count = sum(counts[cell] for cell in present if parse_number(cell))
    return 2 * number_count > sum(counts[cell] for cell in present)


def _is_range_header(row: Row) -> bool:
    """Detect the header 0, 1, 2, ... that pandas writes for unnamed columns."""
    names = [cell for cell in row if cell.isdecimal()]
    expected = [*map(str, range(len(names)))]
    return len(names) >= max(_MIN_RANGE_HEADER_LENGTH, len(row) - 1) and names == expected
