"""Lazily read arrays in IDX, .npy and .npz files. Opening a file reads only its headers."""

import math
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from oddsift.errors import wrap_read_errors
from oddsift.readers.file_types import DECOMPRESSION_ERRORS, open_decompressed

# Both are checked against the headers, before decompression.
_MAX_ARRAY_BYTES = 1 << 40
_MAX_READ_BYTES = 8 << 30
_IDX_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_READ_ERRORS = (ValueError, MemoryError, zipfile.BadZipFile, *DECOMPRESSION_ERRORS)

_Opener = Callable[[], AbstractContextManager[Any]]
_Header = tuple[tuple[int, ...], bool, np.dtype[Any]]  # shape, is_column_major, dtype


@dataclass(frozen=True)
class StoredArray:
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    _is_column_major: bool
    _opener: _Opener
    _header_bytes: int

    def read_array(self) -> NDArray[Any]:
        with self._open_data() as file:
            return self._read_block(file, self.shape)

    def read_blocks(self, max_rows: int) -> Iterator[NDArray[Any]]:
        """Yield blocks along the first axis. A column-major array is first read in full."""
        starts = range(0, self.shape[0], max_rows)
        if self._is_column_major or len(starts) < 2:
            array = self.read_array()
            yield from (array[start : start + max_rows] for start in starts)
            return
        with self._open_data() as file:
            for start in starts:
                row_count = min(max_rows, self.shape[0] - start)
                yield self._read_block(file, (row_count, *self.shape[1:]))

    @contextmanager
    def _open_data(self) -> Iterator[Any]:
        with wrap_read_errors(self.path, *_READ_ERRORS), self._opener() as file:
            file.seek(self._header_bytes)
            yield file
            if file.read(1):  # Reading to the end also verifies an archive's checksum.
                raise ValueError(f"its header declares shape {self.shape}, but more data follows")

    def _read_block(self, file: Any, shape: tuple[int, ...]) -> NDArray[Any]:
        size_bytes = math.prod(shape) * self.dtype.itemsize
        if self.dtype.hasobject:
            raise ValueError("Object arrays are pickled, and oddsift never unpickles")
        if size_bytes > _MAX_READ_BYTES:
            raise ValueError(f"over {_MAX_READ_BYTES >> 30} GiB must be read at once: split it")
        if len(content := file.read(size_bytes)) < size_bytes:
            raise ValueError(f"its header declares shape {self.shape}, but its data is truncated")
        values: NDArray[Any] = np.frombuffer(content, self.dtype)
        return values.reshape(shape, order="F" if self._is_column_major else "C")


def find_arrays(path: Path) -> dict[str, StoredArray]:
    """Return an .npz file's arrays by name. The single array of any other file is named ""."""
    with wrap_read_errors(path, *_READ_ERRORS):
        with _open_stream(path) as file:
            magic = file.read(2)
        if magic != b"PK":
            with _open_stream(path) as file:
                read_header = _read_npy_header if magic == b"\x93N" else _read_idx_header
                header, opener = read_header(file), partial(_open_stream, path)
                return {"": _create_array(path, header, opener, file.tell())}
        arrays = {}
        with zipfile.ZipFile(path) as archive:
            for name in (name for name in archive.namelist() if name.endswith(".npy")):
                with archive.open(name) as file:
                    header, opener = _read_npy_header(file), partial(_open_member, path, name)
                    array = _create_array(path, header, opener, file.tell())
                arrays[name.removesuffix(".npy")] = array
        return arrays


def _create_array(path: Path, header: _Header, opener: _Opener, header_bytes: int) -> StoredArray:
    shape, is_column_major, dtype = header
    if min(shape, default=0) < 0:
        raise ValueError(f"its header declares shape {shape}, with a negative dimension")
    if math.prod(filter(None, shape)) * max(dtype.itemsize, 1) > _MAX_ARRAY_BYTES:
        raise ValueError(f"it decompresses to over {_MAX_ARRAY_BYTES >> 30:,} GiB: split it")
    return StoredArray(path, shape, dtype, is_column_major, opener, header_bytes)


@contextmanager
def _open_stream(path: Path) -> Iterator[Any]:
    with open_decompressed(path) as (stream, _):
        yield stream


@contextmanager
def _open_member(path: Path, name: str) -> Iterator[Any]:
    with zipfile.ZipFile(path) as archive, archive.open(name) as file:
        yield file


def _read_npy_header(file: Any) -> _Header:
    is_version_1 = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0)(file)


def _read_idx_header(file: Any) -> _Header:
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_DTYPES or not magic[3]:
        raise ValueError("it is not an IDX, .npy or .npz file")
    dimensions = file.read(4 * magic[3])
    if len(dimensions) < 4 * magic[3]:
        raise ValueError("its IDX header is truncated")
    return struct.unpack(f">{magic[3]}I", dimensions), False, np.dtype(_IDX_DTYPES[magic[2]])
