"""Reads a CSV file that maps image file names to labels."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from oddsift.errors import InputError, format_names
from oddsift.readers.csv_columns import is_label_name
from oddsift.readers.csv_rows import Row, open_csv
from oddsift.readers.file_types import IMAGE_SUFFIXES
from oddsift.schema.measurements import normalize_name

_PATH_NAMES = {"file", "filename", "path", "filepath", "image", "imageid", "name", "id", "source"}

_PathKey = tuple[str, ...]


class LabelFile:
    """An entry matches a path's last components, in any letter case, with or without extension."""

    def __init__(self, path: Path, label_column: str | None) -> None:
        self.path = path
        self._label_texts: dict[_PathKey, str] = {}
        self._matched_paths: dict[_PathKey, _PathKey] = {}
        with open_csv(path) as file:
            column_indices = _find_path_and_label_columns(file.sample, label_column)
            for line_number, row, _ in file.records:
                name, text = (row[index].strip() if row[index:] else "" for index in column_indices)
                if name and self._label_texts.setdefault(_build_key(name), text) != text:
                    raise InputError(f"line {line_number} gives {name!r} a second label")

    def get_label_text(self, image_path: str) -> str:
        return self._label_texts.get(self._find_entry(_build_absolute_key(image_path)), "")

    def check_matches(self, image_paths: Iterable[str], must_match: bool) -> None:
        """Reject ambiguous entries before scoring, so that no file gets another file's label."""
        has_match = False
        for image_path in image_paths:
            if entry := self._find_entry(key := _build_absolute_key(image_path)):
                has_match = True
                if self._matched_paths.setdefault(entry, key) != key:
                    raise InputError(
                        f"{self.path} has {'/'.join(entry)!r}, which matches {image_path} and "
                        "another image file: add directories and extensions to its entries"
                    )
        if must_match and not has_match:
            names = format_names(["/".join(key) for key in self._label_texts])
            raise InputError(
                f"{self.path} names none of the image files: correct {names}, or pass --no-labels"
            )

    def _find_entry(self, path_key: _PathKey) -> _PathKey:
        stem_key = (*path_key[:-1], path_key[-1].rpartition(".")[0])
        suffixes = (key[start:] for start in range(len(path_key)) for key in (path_key, stem_key))
        return next(filter(self._label_texts.__contains__, suffixes), ())


def _build_absolute_key(path: str) -> _PathKey:
    return _build_key(os.path.abspath(path))  # noqa: PTH100 - resolving symlinks changes names


def _build_key(path: str) -> _PathKey:
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", path).casefold())
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _find_path_and_label_columns(rows: list[Row], label_column: str | None) -> tuple[int, int]:
    """Title and header rows need not be skipped: as entries, they match no file."""

    def is_label_header(cell: str) -> bool:
        if label_column:
            return normalize_name(cell) == normalize_name(label_column)
        return is_label_name(cell)

    cells = [(index, cell.strip()) for row in rows for index, cell in enumerate(row)]
    cell_counts = Counter(index for index, cell in cells if cell)
    max_count = max(cell_counts.values())
    populated = sorted(index for index, count in cell_counts.items() if 2 * count >= max_count)
    header = next((row for row in rows if len(row) > 1 and any(map(is_label_header, row))), [])
    label_index = next((index for index, cell in enumerate(header) if is_label_header(cell)), None)
    if label_column and label_index is None:
        raise InputError(f"there is no column {label_column!r}")

    path_counts = Counter(index for index, cell in cells if cell.lower().endswith(IMAGE_SUFFIXES))
    by_name = [index for index, cell in enumerate(header) if normalize_name(cell) in _PATH_NAMES]
    candidates = [*(index for index, _ in path_counts.most_common()), *by_name, *populated]
    path_index = next((index for index in candidates if index != label_index), None)
    label_indices = {*populated} - {path_index} if label_index is None else {label_index}
    if path_index is None or len(label_indices) != 1:
        raise InputError(
            "it needs a column of file names and a column of labels; if it has more columns, "
            "name the label column `label`, or pass --label-column"
        )
    return path_index, label_indices.pop()
