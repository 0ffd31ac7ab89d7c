"""Detects a CSV file's delimiter, and splits the file into records."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

from oddsift.errors import InputError, wrap_read_errors
from oddsift.readers.file_types import DECOMPRESSION_ERRORS, open_decompressed

Row = list[str]
T = TypeVar("T")

MAX_ROW_CHARACTERS = 4 << 20
MAX_COLUMNS = 100_000
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 1000, 1 << 20
_SNIFF_LINES, _SNIFF_CHARACTERS = 10, 1 << 16
# Split into cells, text takes many times its original memory.
_BLOCK_CHARACTERS = 2 << 20
# In order of preference. The comma is last, because it also occurs in numbers.
_DELIMITERS = "\t;|,"


class Record(NamedTuple):
    line_number: int
    cells: Row
    character_count: int


class CsvFile(NamedTuple):
    delimiter: str
    sample: list[Row]
    """The first rows, for detecting the layout."""
    records: Iterator[Record]
    """All nonempty rows, including the sample."""
    get_fraction_read: Callable[[], float]


@contextmanager
def open_csv(path: Path) -> Iterator[CsvFile]:
    with wrap_read_errors(path, *DECOMPRESSION_ERRORS), open_decompressed(path) as (stream, file):
        encoding = json.detect_encoding(stream.peek(4)[:4])  # UTF-8, unless a BOM says otherwise.
        text = io.TextIOWrapper(stream, encoding, newline="")
        lines = iter(partial(text.readline, MAX_ROW_CHARACTERS + 1), "")
        try:
            first_lines = _take_items(lines, _SAMPLE_ROWS, _SAMPLE_CHARACTERS, len)
            delimiter = _detect_delimiter("".join(first_lines))
            records = _parse_records(chain(first_lines, lines), delimiter)
            if not (head := _take_items(records, _SAMPLE_ROWS, _SAMPLE_CHARACTERS)):
                raise InputError("it is empty")
            sample, size_bytes = [record.cells for record in head], path.stat().st_size
            yield CsvFile(delimiter, sample, chain(head, records), lambda: file.tell() / size_bytes)
        except UnicodeError as error:
            raise InputError(
                "it is not an image, IDX, .npy or .npz file, and not UTF-8 text: save a table as "
                "`CSV UTF-8`"
            ) from error


def group_records(records: Iterator[Record], max_rows: int) -> Iterator[list[Record]]:
    return iter(partial(_take_items, records, max_rows, _BLOCK_CHARACTERS), [])


def _take_items(
    items: Iterator[T],
    max_count: int,
    max_characters: int,
    get_length: Callable[[T], int] = attrgetter("character_count"),
) -> list[T]:
    """`max_characters` applies from the third item, so that a wide table's sample includes data."""
    block, character_count = [], 0
    for item in items:
        block.append(item)
        character_count += get_length(item)
        if len(block) >= max_count or (character_count >= max_characters and len(block) >= 3):
            break
    return block


def _detect_delimiter(sample: str) -> str:
    # Sniffer's quote detection takes superlinear time, so it must see no quote characters.
    lines = [*filter(str.strip, re.sub('"[^"]*"|["\']', "_", sample).splitlines())]
    # Given all delimiters, Sniffer can select the commas of title rows or of decimal numbers.
    common = [char for char in _DELIMITERS if 2 * sum(char in line for line in lines) > len(lines)]
    by_frequency = sorted(_DELIMITERS, key="".join(lines).count)[::-1]
    candidates = [char for char in common if char != ","] or common or by_frequency
    sniffer, tail = csv.Sniffer(), "\n".join(lines[-_SNIFF_LINES:])[-_SNIFF_CHARACTERS:]
    sniffer.preferred = [*_DELIMITERS]
    try:
        return sniffer.sniff(tail, "".join(candidates)).delimiter
    except csv.Error:  # The lines have unequal cell counts, or a single column.
        return candidates[0]


def _parse_records(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    line_number, character_count = 1, 0

    def count_characters(line: str) -> str:
        nonlocal character_count
        if (character_count := character_count + len(line)) > MAX_ROW_CHARACTERS:
            raise InputError(f"line {line_number} has over {MAX_ROW_CHARACTERS:,} characters")
        return line

    # Without `strict`, an unmatched quote silently merges the following rows into one cell.
    reader = csv.reader(
        map(count_characters, lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        for row in reader:
            if len(row) > MAX_COLUMNS:
                raise InputError(f"line {line_number} has over {MAX_COLUMNS:,} columns")
            if any(map(str.strip, row)):
                yield Record(line_number, row, character_count)
            line_number, character_count = reader.line_num + 1, 0
    except csv.Error as error:
        raise InputError(f"unmatched quotes from line {line_number} on: {error}") from error
