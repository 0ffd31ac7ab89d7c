"""Parses numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache

from oddsift.errors import InputError, format_names

_THOUSANDS_SEPARATORS = " '\u2019\xa0\u202f"
_SEPARATORS_BY_MARK = {".": f",{_THOUSANDS_SEPARATORS}", ",": f".{_THOUSANDS_SEPARATORS}"}
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)([1-9]\d{{0,2}}([{separators}]\d{{3}})+|\d*)"
        rf"([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, separators in _SEPARATORS_BY_MARK.items()
}
_TRANSLATIONS = {mark: str.maketrans(mark, ".", _SEPARATORS_BY_MARK[mark]) for mark in ".,"}
_MAX_CACHE_ENTRIES = 1 << 12
_MAX_NUMBER_LENGTH = 200


def parse_number(cell: str) -> dict[str, float]:
    """Return the value of `cell` for each decimal mark with which it is a valid number."""
    return _parse_number_cached(cell) if len(cell) <= _MAX_NUMBER_LENGTH else {}


@lru_cache(maxsize=_MAX_CACHE_ENTRIES)
def _parse_number_cached(cell: str) -> dict[str, float]:
    text = cell.strip().replace("\u2212", "-")
    marks = (mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(text))
    return {mark: float(text.translate(_TRANSLATIONS[mark])) for mark in marks}


class NumberCache(dict[str, float]):
    """Maps a cell to its value, or NaN. Pixel files repeat a few hundred distinct cells."""

    def __init__(self, sample: Iterable[str], delimiter: str, decimal_mark: str | None) -> None:
        cells = set(sample)
        marks = {next(iter(values)) for cell in cells if len(values := parse_number(cell)) == 1}
        if len(marks) == 1:
            decimal_mark = decimal_mark or marks.pop()
        elif delimiter == "," and not any("," in cell for cell in cells):
            decimal_mark = decimal_mark or "."
        self._mark = decimal_mark
        if ambiguous := [cell for cell in cells if parse_number(cell) and math.isnan(self[cell])]:
            raise InputError(describe_invalid_number(min(ambiguous)))

    def __missing__(self, cell: str) -> float:
        try:
            value = self._parse_ungrouped(cell)
        except ValueError:
            values = parse_number(cell)
            distinct = {values[self._mark]} if self._mark in values else {*values.values()}
            value = distinct.pop() if len(distinct) == 1 else math.nan
        if len(self) < _MAX_CACHE_ENTRIES and len(cell) <= _MAX_NUMBER_LENGTH:
            self[cell] = value
        return value

    def _parse_ungrouped(self, cell: str) -> float:
        """Parse a number without thousands separators, ten times faster than `parse_number`."""
        if self._mark is None or "_" in cell or (self._mark == "," and "." in cell):
            raise ValueError
        return float(cell.replace(self._mark, "."))


def describe_invalid_number(cell: str) -> str:
    if len({*parse_number(cell).values()}) > 1:
        values = " or ".join(f"{value:g}" for value in parse_number(cell).values())
        return f"{format_names([cell])} can mean {values}: pass --decimal point or --decimal comma"
    return f"{format_names([cell])} is not a number" if cell.strip() else "it is empty"
