"""An in-memory index of the outlier stream, for filtering and sorting without rereading it."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from oddsift.queue.codecs.outliers import OutlierRecord, decode_record
from oddsift.queue.connection import RedisQueue

SortOrder = Literal["newest", "score"]
IndexRows = NDArray[Any]

# A stream id is `milliseconds-sequence`. Redis can't add this many entries in one millisecond.
_SEQUENCE_LIMIT = 1 << 20
# `number` is the stream id packed into one integer, and `label` an index into the label list.
_ROW_DTYPE = np.dtype([("number", np.int64), ("score", np.float32), ("label", np.int32)])
_UNREADABLE_LABEL = -1
_MAX_IDS_PER_FETCH = 1024


class OutlierEntry(NamedTuple):
    id: str
    record: OutlierRecord
    pixels: bytes

    @property
    def number(self) -> int:
        return _pack_id(self.id.encode())

    @property
    def time(self) -> datetime:
        return datetime.fromtimestamp(int(self.id.partition("-")[0]) / 1000, UTC)


class IndexSnapshot(NamedTuple):
    rows: IndexRows  # oldest first
    labels: list[str]
    unreadable_count: int

    def count_by_label(self) -> dict[str, int]:
        counts = np.bincount(self.rows["label"], minlength=len(self.labels)).tolist()
        return dict(zip(self.labels, counts, strict=True))

    def filter_rows(self, label: str | None) -> IndexRows:
        if label is None:
            return self.rows
        label_index = self.labels.index(label) if label in self.labels else _UNREADABLE_LABEL
        class_rows: IndexRows = self.rows[self.rows["label"] == label_index]
        return class_rows


def sort_rows(rows: IndexRows, order: SortOrder) -> IndexRows:
    """Sort in descending order. Among equal scores, the newest row is first."""
    if order == "score":
        rows = rows[rows["score"].argsort(kind="stable")]
    return rows[::-1]


def find_cursor_index(rows: IndexRows, order: SortOrder, number: int, score: float) -> int:
    """Return how many `rows` sort before the outlier (`number`, `score`), even if it is deleted."""
    precedes = rows["number"] > number
    if order == "score":
        precedes = (rows["score"] > score) | (rows["score"] == score) & precedes
    return int(precedes.sum())


class OutlierIndex:
    def __init__(self, queue: RedisQueue) -> None:
        self._queue = queue
        self._rows: IndexRows = np.empty(0, _ROW_DTYPE)
        self._label_indices: dict[str, int] = {}
        self._lock = threading.Lock()

    def read_snapshot(self) -> IndexSnapshot:
        with self._lock:
            if not self._sync_rows():  # Entries were deleted, or the stream was replaced.
                self._rows = self._rows[:0]
                self._sync_rows()
            rows, labels = self._rows, [*self._label_indices]
        readable = rows["label"] != _UNREADABLE_LABEL
        unreadable_count = len(rows) - int(readable.sum())
        return IndexSnapshot(rows[readable] if unreadable_count else rows, labels, unreadable_count)

    def fetch_entries(self, rows: IndexRows, with_pixels: bool) -> Iterator[OutlierEntry]:
        """Yield the entries of `rows`, except those trimmed since the snapshot."""
        start = 0
        while start < len(rows):
            ids = [*map(_unpack_id, rows["number"][start : start + _MAX_IDS_PER_FETCH].tolist())]
            replies = self._queue.run_script("read_outliers", int(with_pixels), *ids)
            start += len(replies)
            for entry_id, (record, pixels) in zip(ids, replies, strict=False):
                if record:
                    yield OutlierEntry(entry_id, decode_record(record), pixels)

    def fetch_entry(self, number: int) -> OutlierEntry | None:
        """Return None if the entry is deleted or unreadable."""
        with suppress(msgspec.DecodeError, UnicodeError):
            rows = np.array([(number, 0, 0)], _ROW_DTYPE)
            return next(self.fetch_entries(rows, with_pixels=True), None)
        return None

    def _sync_rows(self) -> bool:
        """Index up to the currently newest entry. Return whether the index matches the stream."""
        chunks, target = [self._rows], None
        cursor = int(self._rows["number"][-1]) if len(self._rows) else 0
        while target is None or cursor < target:
            reply = self._queue.run_script("list_outliers", _unpack_id(cursor))
            stream_length, *boundary_ids, ids, records = reply
            oldest, newest = map(_pack_id, boundary_ids)
            if not ids:
                break
            chunks.append(np.array([*map(self._decode_row, ids, records)], _ROW_DTYPE))
            cursor, target = _pack_id(ids[-1]), target or newest
        rows = np.concatenate(chunks) if chunks[1:] else self._rows
        self._rows = rows[rows["number"] >= oldest] if len(rows) != stream_length else rows
        return cursor < newest or (cursor, len(self._rows)) == (newest, stream_length)

    def _decode_row(self, entry_id: bytes, encoded: bytes) -> tuple[int, float, int]:
        with suppress(msgspec.DecodeError, UnicodeError):
            record = decode_record(encoded)
            label = self._label_indices.setdefault(str(record.label), len(self._label_indices))
            return _pack_id(entry_id), record.score, label
        return _pack_id(entry_id), 0, _UNREADABLE_LABEL


def _pack_id(entry_id: bytes) -> int:
    milliseconds, _, sequence = entry_id.partition(b"-")
    return int(milliseconds) * _SEQUENCE_LIMIT + int(sequence)


def _unpack_id(number: int) -> str:
    return "{}-{}".format(*divmod(number, _SEQUENCE_LIMIT))
