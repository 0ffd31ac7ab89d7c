"""Prints verdicts, one row per image."""

import csv
import logging
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import msgspec

from oddsift.readers.chunks import InputChunk
from oddsift.schema.labels import Label
from oddsift.schema.verdicts import Verdicts
from oddsift.utils.text import escape_formulas
from oddsift_cli.output.text import escape_for_terminal
from oddsift_cli.settings import RowFormat

log = logging.getLogger(__name__)

_FIELDS = ("source", "index", "label", "mse", "score", "outlier", "reason", "model")
_TABLE_LINE = "{1:>7} {2:>{width}} {3:>8} {4:>7} {5:<7} {6:<15} {7:<16} {0}"

Rows = Iterable[tuple[Any, ...]]


class ScoredChunk(NamedTuple):
    chunk: InputChunk
    verdicts: Verdicts
    map_paths: Sequence[str] = ()


def print_rows(
    results: Iterable[ScoredChunk],
    row_format: RowFormat,
    classes: Sequence[Label],
    has_maps: bool = False,
) -> None:
    escape, write_rows = _select_writer(row_format, classes, has_maps)
    image_count = outlier_count = 0
    for chunk, verdicts, map_paths in results:
        labels = verdicts.label.tolist()
        rows = zip(
            map(escape, chunk.sources)
            if chunk.from_image_files
            else repeat(escape(chunk.sources[0])),
            chunk.indices,
            map(escape, labels) if verdicts.label.dtype.kind == "U" else labels,
            verdicts.mse.tolist(),
            verdicts.score.tolist(),
            verdicts.outlier.tolist(),
            verdicts.reason.tolist(),
            repeat(verdicts.model),
            *[map(escape, map_paths)] * has_maps,
            strict=False,
        )
        write_rows(rows, not image_count)
        image_count += len(verdicts)
        outlier_count += int(verdicts.outlier.sum())
    sys.stdout.flush()
    percent = 100 * outlier_count / max(image_count, 1)
    log.info("%d images, %d outliers (%.2f%%)", image_count, outlier_count, percent)


def _select_writer(
    row_format: RowFormat, classes: Sequence[Label], has_maps: bool
) -> tuple[Callable[[str], str], Callable[[Rows, bool], None]]:
    """Return the functions that escape untrusted text and write rows in `row_format`."""
    fields = (*_FIELDS, "map") if has_maps else _FIELDS
    if row_format == RowFormat.TABLE:
        width = max(len(escape_for_terminal(str(label))) for label in ("label", *classes))
        template = _TABLE_LINE.replace("{width}", str(width)) + " {8}" * has_maps + "\n"
        return escape_for_terminal, partial(_write_table, template, fields)
    if row_format == RowFormat.JSONL:
        return str, partial(_write_jsonl, fields)
    return escape_formulas, partial(_write_csv, fields)


def _write_table(line: str, fields: Sequence[str], rows: Rows, with_header: bool) -> None:
    lines = [line.format(*fields)] if with_header else []
    for source, index, label, mse, score, outlier, *tail in rows:
        flag = "yes" if outlier else "no"
        lines.append(line.format(source, index, label, f"{mse:.5f}", f"{score:.3f}", flag, *tail))
    sys.stdout.write("".join(lines))


def _write_jsonl(fields: Sequence[str], rows: Rows, _with_header: bool) -> None:
    records = [dict(zip(fields, row, strict=True)) for row in rows]
    sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(records))


def _write_csv(fields: Sequence[str], rows: Rows, with_header: bool) -> None:
    writer = csv.writer(sys.stdout)
    if with_header:
        writer.writerow(fields)
    writer.writerows(rows)
