"""Detects a file's type from its content, since file extensions are often wrong."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Literal

from oddsift.errors import InputError, wrap_read_errors
from oddsift.imaging.signatures import IMAGE_FORMATS, SIGNATURE_BYTES, detect_image_format

FileType = Literal["images", "arrays", "csv"]

# Includes unsupported formats, so that such files are reported as errors instead of ignored.
ANOMALY_MAP_SUFFIX = ".anomaly-map.png"
"""`scan --maps` writes such files. A directory's listing omits them, so they are never scored."""
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"),
    *(".gif", ".heic", ".heif", ".avif", ".jp2", ".jxl", ".pgm", ".ppm", ".pbm", ".dng", ".dcm"),
)
DECOMPRESSION_ERRORS = (EOFError, zlib.error)

_HINT_BY_SUFFIX = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "save the sheet as CSV"),
    ".zip": "unpack it first",
    ".pdf": f"export its pages as {IMAGE_FORMATS}",
}


def detect_file_type(path: Path) -> FileType:
    with wrap_read_errors(path, *DECOMPRESSION_ERRORS):
        if path.is_dir():
            return "images"
        if path.exists() and not path.is_file():
            raise InputError("it is a pipe or a device, and only regular files can be read twice")
        if hint := _HINT_BY_SUFFIX.get(path.suffix.lower()):
            raise InputError(hint)
        with open_decompressed(path) as (stream, _):
            prefix = stream.read(SIGNATURE_BYTES)
        if not prefix:
            raise InputError("it is empty")
    if detect_image_format(prefix) or path.name.lower().endswith(IMAGE_SUFFIXES):
        return "images"
    return "arrays" if prefix.startswith((b"PK\3\4", b"PK\5\6", b"\x93NUMPY", b"\0\0")) else "csv"


@contextmanager
def open_decompressed(
    path: Path,
) -> Iterator[tuple[BufferedReader | gzip.GzipFile, BufferedReader]]:
    """Yield the decompressed stream and the raw file. Browsers gunzip a .gz but keep its name."""
    with path.open("rb") as file:
        yield (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file), file
