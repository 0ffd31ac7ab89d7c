"""`oddsift evaluate` and `oddsift report`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from oddsift.utils.text import escape_surrogates
from oddsift_cli import inputs, settings
from oddsift_cli.loading import load_torch
from oddsift_cli.output.text import print_json

if TYPE_CHECKING:
    from oddsift.readers.chunks import ReadOptions
    from oddsift.readers.progress import ReadProgress
    from oddsift.schema.batch import Batch
    from oddsift.schema.manifest import Manifest

Outliers = Annotated[
    list[Path] | None, typer.Option(help="A file or directory of outliers. Can be repeated.")
]
OutlierLabels = Annotated[
    bool, typer.Option("--outlier-labels", help="Score outliers with their files' labels.")
]


def run_evaluation(
    data: Annotated[list[Path], typer.Argument(help="Normal images not used in training.")],
    model: settings.Model,
    outliers: Outliers = None,
    outlier_labels: OutlierLabels = False,
    against: Annotated[
        Path | None, typer.Option(help="A model to compare verdicts with, such as the served one.")
    ] = None,
    labels: inputs.LabelsFile = None,
    labels_from_names: inputs.LabelsFromNames = False,
    label_column: inputs.LabelColumn = None,
    no_labels: inputs.NoLabels = False,
    decimal: inputs.Decimal = None,
    json: settings.Json = False,
    device: settings.Device = "auto",
) -> None:
    """Print false alarms by class, recall, AUROC and the router's metrics."""
    from oddsift.artifacts.model_directory import read_model

    options = inputs.build_read_options(labels, labels_from_names, label_column, no_labels, decimal)
    stored, baseline = read_model(model), read_model(against) if against else None

    load_torch()
    from oddsift_cli.output.evaluation_tables import print_evaluation
    from oddsift_trainer.evaluation.evaluate import evaluate_model

    with inputs.track_read_errors() as progress:
        normal = inputs.read_batches(stored.manifest, data, options, progress)
        outlier_sets = _read_outliers(stored.manifest, outliers, outlier_labels, options, progress)
        evaluation = evaluate_model(stored, normal, outlier_sets, baseline, device)
        (print_json if json else print_evaluation)(evaluation)


def create_report(
    model: settings.Model,
    data: Annotated[
        list[Path] | None,
        typer.Argument(help="Normal images, ideally unseen.", show_default="none: a short report"),
    ] = None,
    out: Annotated[Path, typer.Option(help="The HTML file.")] = Path("report.html"),
    figures: Annotated[Path | None, typer.Option(help="A directory for PNG figures.")] = None,
    outliers: Outliers = None,
    outlier_labels: OutlierLabels = False,
    labels: inputs.LabelsFile = None,
    labels_from_names: inputs.LabelsFromNames = False,
    label_column: inputs.LabelColumn = None,
    no_labels: inputs.NoLabels = False,
    decimal: inputs.Decimal = None,
    device: settings.Device = "auto",
) -> None:
    """Write one HTML page that shows what a model learned. Prints its path."""
    from oddsift.artifacts.model_directory import read_model

    options = inputs.build_read_options(labels, labels_from_names, label_column, no_labels, decimal)
    if out.suffix.lower() not in (".html", ".htm"):  # Never overwrite an input file.
        raise typer.BadParameter("the path must end in .html", param_hint="--out")
    if (outliers or any(vars(options).values())) and not data:
        raise typer.BadParameter("--outliers and the options for reading files need DATA")
    stored = read_model(model)

    load_torch()
    from oddsift_trainer.report.page import write_report

    with inputs.track_read_errors() as progress:
        normal = inputs.read_batches(stored.manifest, data, options, progress) if data else None
        outlier_sets = _read_outliers(stored.manifest, outliers, outlier_labels, options, progress)
        write_report(stored, out, normal, outlier_sets, figures, device)
        print(out)


def _read_outliers(
    manifest: "Manifest",
    paths: list[Path] | None,
    with_labels: bool,
    options: "ReadOptions",
    progress: "ReadProgress",
) -> dict[str, Iterator["Batch"]]:
    """Ignore outliers' labels by default, as they often belong to another data set."""
    from oddsift.readers.chunks import ReadOptions

    outlier_options = ReadOptions(decimal=options.decimal, ignore_labels=not with_labels)
    if with_labels and not options.labels_file:  # --labels applies to the normal images only.
        outlier_options = replace(options, ignore_labels=False)
    return {
        escape_surrogates(path): inputs.read_batches(manifest, [path], outlier_options, progress)
        for path in paths or ()
    }
