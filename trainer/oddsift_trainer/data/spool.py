"""Collects rows in memory, or in a temporary file once they are large."""

import os
import threading
import weakref
from collections.abc import Iterable
from tempfile import SpooledTemporaryFile, gettempdir

import numpy as np

from oddsift.errors import SetupError
from oddsift.schema.images import convert_to_floats
from oddsift.schema.model_input import Values
from oddsift_trainer.data import rows as row_views
from oddsift_trainer.data.rows import Indices, Rows, RowView, iterate_blocks, select_rows

# /tmp is often a tmpfs, whose files take memory. This directory must survive a reboot, so it isn't.
_DISK_DIRECTORY = "/var/tmp"


def collect_rows(blocks: Iterable[Values], row_size: int) -> Rows:
    """Concatenate flat `blocks`. If only some are uint8, those are converted to floats."""
    spool = _Spool(row_size)
    for block in blocks:
        if spool.dtype == np.uint8 and block.dtype != np.uint8:
            previous, spool = spool.create_view(), _Spool(row_size)
            for rows in iterate_blocks(previous):
                spool.append_rows(convert_to_floats(previous[rows]))
        spool.append_rows(block if spool.dtype == np.uint8 else convert_to_floats(block))
    return select_rows(spool.create_view(), np.arange(spool.row_count))


class _Spool:
    """It reads with system calls: a memory map's pages would count as resident memory."""

    def __init__(self, row_size: int) -> None:
        is_default = "TMPDIR" not in os.environ and os.access(_DISK_DIRECTORY, os.W_OK)
        self._directory = _DISK_DIRECTORY if is_default else gettempdir()
        self._file = SpooledTemporaryFile(row_views.MAX_COPIED_BYTES, dir=self._directory)  # noqa: SIM115
        weakref.finalize(self, self._file.close)  # Its views keep it open.
        self._lock = threading.Lock()
        self._row_size, self.row_count, self.dtype = row_size, 0, np.dtype(np.uint8)

    def append_rows(self, rows: Values) -> None:
        try:
            self._file.write(rows.tobytes())
            self._file.flush()
        except OSError as error:
            raise SetupError(
                f"can't write the training images to a temporary file in {self._directory}: "
                f"{error.strerror}; set TMPDIR to a directory with more free space"
            ) from error
        self.row_count, self.dtype = self.row_count + len(rows), rows.dtype

    def create_view(self) -> RowView:
        return RowView(self._read_rows, np.arange(self.row_count), self._row_size, self.dtype)

    def _read_rows(self, indices: Indices) -> Values:
        rows = np.empty((len(indices), self._row_size), self.dtype)
        run_starts = np.flatnonzero(np.diff(indices, prepend=-2) != 1).tolist()
        with self._lock:
            for start, end in zip(run_starts, [*run_starts[1:], len(indices)], strict=False):
                self._file.seek(int(indices[start]) * rows[0].nbytes)
                self._file.readinto(rows[start:end].data)
        return rows
