"""Exports outliers as a CSV file that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Iterator

from oddsift.utils.text import escape_formulas
from oddsift_server.review.outlier_index import OutlierEntry

_FIELDS = ("time", "source", "job_id", "index", "label", "mse", "score", "reason", "model", "id")
_CHUNK_CHARACTERS = 1 << 16


def generate_csv(entries: Iterable[OutlierEntry]) -> Iterator[str]:
    buffer = io.StringIO()
    buffer.write("\ufeff")  # Without a byte-order mark, Excel does not decode it as UTF-8.
    writer = csv.writer(buffer)
    writer.writerow(_FIELDS)
    for entry in entries:
        writer.writerow(_format_row(entry))
        if buffer.tell() > _CHUNK_CHARACTERS:
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue()


def _format_row(entry: OutlierEntry) -> tuple[object, ...]:
    record = entry.record
    label = escape_formulas(record.label) if isinstance(record.label, str) else record.label
    return (
        *(entry.time.isoformat(timespec="milliseconds"), escape_formulas(record.source or "")),
        *(escape_formulas(record.job_id), record.index, label, record.mse, record.score),
        *(record.reason, record.model, entry.id),
    )
