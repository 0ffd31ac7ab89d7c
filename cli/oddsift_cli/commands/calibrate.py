"""`oddsift calibrate`."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from oddsift_cli import inputs, settings
from oddsift_cli.commands.train import TRUST_DATA_HELP
from oddsift_cli.loading import load_torch
from oddsift_cli.output.text import escape_for_terminal, format_percent, format_table

if TYPE_CHECKING:
    from oddsift.schema.labels import Label
    from oddsift.schema.manifest import Manifest

log = logging.getLogger(__name__)


def run_calibration(
    model: settings.Model,
    data: Annotated[
        list[Path] | None,
        typer.Argument(help="Fresh normal images.", show_default="the stored calibration set"),
    ] = None,
    false_alarm_rate: settings.FalseAlarmRate = None,
    class_rate: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS=RATE", help="One class's own rate. Can be repeated."),
    ] = None,
    labels: inputs.LabelsFile = None,
    labels_from_names: inputs.LabelsFromNames = False,
    label_column: inputs.LabelColumn = None,
    no_labels: inputs.NoLabels = False,
    decimal: inputs.Decimal = None,
    trust_data: Annotated[
        bool | None, typer.Option(help=TRUST_DATA_HELP, show_default="as before")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Where to write the model.", show_default="in place")
    ] = None,
    device: settings.Device = "auto",
) -> None:
    """Set new thresholds, with no retraining. Prints the model's new version."""
    from oddsift.artifacts.model_directory import check_destination, read_model, write_model

    class_rates = dict(map(_parse_class_rate, class_rate or ()))
    options = inputs.build_read_options(labels, labels_from_names, label_column, no_labels, decimal)
    if any(vars(options).values()) and not data:
        raise typer.BadParameter("the options for reading files need DATA")
    before = read_model(model)
    check_destination(out := out or model)

    load_torch()
    from oddsift_trainer.calibration.calibrate import calibrate_model

    with inputs.track_read_errors() as read_progress:
        after = calibrate_model(
            before,
            inputs.read_batches(before.manifest, data, options, read_progress) if data else None,
            false_alarm_rate=false_alarm_rate,
            class_rates=class_rates,
            trust_data=trust_data,
            device=device,
        )
        write_model(after, out)
        _log_thresholds(before.manifest, after.manifest)
        log.info("wrote %s; workers serve it once it is published", out)
        print(after.manifest.version)


def _parse_class_rate(text: str) -> tuple["Label", float]:
    label, separator, rate = text.rpartition("=")
    with suppress(ValueError):
        if separator:
            return label, float(rate)
    raise typer.BadParameter(f"{text!r} is not like 7=0.001", param_hint="--class-rate")


def _log_thresholds(before: "Manifest", after: "Manifest") -> None:
    rows = [
        (
            escape_for_terminal(str(label)),
            format_percent(after.get_false_alarm_rate(label)),
            f"{before.thresholds[label].labelled:g} -> {new.labelled:g}",
            f"{before.thresholds[label].routed:g} -> {new.routed:g}",
        )
        for label, new in after.thresholds.items()
    ]
    log.info("%s", format_table("Thresholds", ("class", "rate", "labeled", "routed"), rows))
