"""Reads the input files of every command, in bounded memory, and continues after a bad file."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from oddsift.errors import InputError
from oddsift.readers.arrays import read_arrays
from oddsift.readers.chunks import InputChunk, ReadRequest
from oddsift.readers.csv_files import read_csv
from oddsift.readers.file_types import FileType, detect_file_type


def read_chunks(paths: Sequence[Path], request: ReadRequest) -> Iterator[InputChunk]:
    """Yield the content of `paths` in order. Read errors go to `request.progress`."""
    progress, inputs = request.progress, []
    for path in paths:
        try:
            inputs.append((path, detect_file_type(path)))
        except InputError as error:
            progress.report_error(error)
    _check_options([file_type for _, file_type in inputs], request)
    for file_type, pairs in groupby(inputs, lambda pair: pair[1]):
        run = [path for path, _ in pairs]
        # Consecutive image files are read together, so that many small files fill one chunk.
        for group in [run] if file_type == "images" else [[path] for path in run]:
            initial_count = progress.read_count
            try:
                for chunk in _read_group(file_type, group, request):
                    progress.read_count += len(chunk)
                    yield chunk
            except InputError as error:
                row_count = progress.read_count - initial_count
                detail = f"; only its first {row_count:,} rows were read" * bool(row_count)
                progress.report_error(InputError(f"{error}{detail}"))


def _check_options(file_types: list[FileType], request: ReadRequest) -> None:
    """Reject options that would have no effect on these file types."""
    options, types = request.options, set(file_types)
    if options.labels_file and types - {"images"} and file_types != ["arrays"]:
        raise InputError("--labels applies only to image files, or to a single array file")
    if options.labels_from_names and types - {"images"}:
        raise InputError("--labels-from-names applies only to image files")
    if options.label_column and types and not (options.labels_file or "csv" in types):
        raise InputError("--label-column requires a CSV file, as the input or as --labels")
    if request.input_spec is None and types - {"arrays"}:
        raise InputError("reading these files requires a model: run `oddsift publish DIR` first")


def _read_group(
    file_type: FileType, paths: list[Path], request: ReadRequest
) -> Iterator[InputChunk]:
    if file_type == "images":
        from oddsift.readers.image_files import read_image_files  # Pillow is slow to import.

        return read_image_files(paths, request)
    return (read_arrays if file_type == "arrays" else read_csv)(paths[0], request)
