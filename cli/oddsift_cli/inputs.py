"""Options for reading input files, and the exit status for read errors."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from oddsift.readers.chunks import InputChunk, ReadOptions
    from oddsift.readers.progress import ReadProgress
    from oddsift.schema.batch import Batch
    from oddsift.schema.manifest import Manifest

log = logging.getLogger(__name__)

_PARTIAL_READ_EXIT_STATUS = 3
INPUT_HELP = "Image files, image directories, or IDX, .npy, .npz or CSV files."


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


Files = Annotated[list[Path], typer.Argument(metavar="INPUT...", help=INPUT_HELP)]

_PANEL = "Reading files"

LabelsFile = Annotated[
    Path | None,
    typer.Option(
        help="A CSV file of image file names and labels, or an array's labels as IDX or .npy.",
        show_default="class directories, or the input's labels",
        rich_help_panel=_PANEL,
    ),
]
LabelsFromNames = Annotated[
    bool,
    typer.Option(
        "--labels-from-names",
        help="Label each image file by its name's prefix, as in 7-a.png.",
        rich_help_panel=_PANEL,
    ),
]
LabelColumn = Annotated[
    str | None,
    typer.Option(
        help="The label column of a CSV file: its name or, with no header, its number.",
        rich_help_panel=_PANEL,
    ),
]
NoLabels = Annotated[
    bool, typer.Option("--no-labels", help="Ignore the input's labels.", rich_help_panel=_PANEL)
]
Decimal = Annotated[
    DecimalMark | None,
    typer.Option(help="The decimal mark of an ambiguous CSV file.", rich_help_panel=_PANEL),
]


def build_read_options(
    labels: Path | None,
    labels_from_names: bool,
    label_column: str | None,
    no_labels: bool,
    decimal: DecimalMark | None,
) -> "ReadOptions":
    from oddsift.readers.chunks import ReadOptions

    mark = decimal and {DecimalMark.POINT: ".", DecimalMark.COMMA: ","}[decimal]
    return ReadOptions(labels, labels_from_names, label_column, no_labels, mark)


def read_input_chunks(
    manifest: "Manifest | None",
    paths: list[Path],
    options: "ReadOptions",
    progress: "ReadProgress",
    batch_size: int | None = None,
) -> Iterator["InputChunk"]:
    from oddsift.readers.chunks import ReadRequest
    from oddsift.readers.reader import read_chunks

    input_spec, encoder = (manifest.input, manifest.label_encoder) if manifest else (None, None)
    request = ReadRequest(input_spec, encoder, options, progress, batch_size=batch_size)
    return read_chunks(paths, request)


def read_batches(
    manifest: "Manifest", paths: list[Path], options: "ReadOptions", progress: "ReadProgress"
) -> Iterator["Batch"]:
    return (chunk.to_batch() for chunk in read_input_chunks(manifest, paths, options, progress))


@contextmanager
def track_read_errors() -> Iterator["ReadProgress"]:
    """After the block has finished, exit with a nonzero status if any input was skipped."""
    from oddsift.readers.progress import ReadProgress

    yield (progress := ReadProgress())
    if progress.skipped_count and progress.read_count:
        log.error(f"error: skipped {progress.skipped_count:,} unreadable inputs, listed above")
    if progress.skipped_count:
        raise typer.Exit(_PARTIAL_READ_EXIT_STATUS if progress.read_count else 1)
