"""`oddsift scan`."""

import sys
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from oddsift_cli import inputs, settings
from oddsift_cli.loading import load_torch


def scan_files(
    files: inputs.Files,
    model: settings.Model,
    labels: inputs.LabelsFile = None,
    labels_from_names: inputs.LabelsFromNames = False,
    label_column: inputs.LabelColumn = None,
    no_labels: inputs.NoLabels = False,
    decimal: inputs.Decimal = None,
    format: settings.Format = settings.RowFormat.TABLE,
    maps: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="Write each image with its anomaly map, as PNG."),
    ] = None,
    device: settings.Device = "auto",
) -> None:
    """Score files locally, without Redis. Prints one row per image."""
    from oddsift.artifacts.model_directory import read_model
    from oddsift_cli.output.rows import print_rows

    options = inputs.build_read_options(labels, labels_from_names, label_column, no_labels, decimal)
    stored, map_writer = read_model(model), None
    if maps:
        from oddsift_cli.output.map_files import MapWriter  # Pillow is slow to import.

        map_writer = MapWriter(maps, stored.manifest.input, files)
    with inputs.track_read_errors() as progress:
        chunks = inputs.read_input_chunks(stored.manifest, files, options, progress)
        # Start reading first, so that image files are decoded while torch loads.
        if (first_chunk := next(chunks, None)) is None:
            return
        # A thread collects decoded images during the import, and by default waits 5 ms for the GIL.
        sys.setswitchinterval(0.0005)
        load_torch()
        from oddsift.runtime.detector import Detector
        from oddsift_cli.commands.scan_scoring import score_chunks

        chunks, load_detector = chain([first_chunk], chunks), partial(Detector, stored, device)
        results = score_chunks(chunks, load_detector, map_writer, first_chunk.from_image_files)
        print_rows(results, format, stored.manifest.classes, has_maps=bool(maps))
