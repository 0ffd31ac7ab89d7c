"""`oddsift train`."""

import logging
import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from oddsift import defaults
from oddsift_cli import inputs, settings
from oddsift_cli.loading import load_torch
from oddsift_cli.output.text import format_percent

log = logging.getLogger(__name__)

_MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_NEAR_CHANCE_EXIT_STATUS = 4
TRUST_DATA_HELP = "Whether a cluster of images with extreme scores is normal."


def run_training(
    data: Annotated[
        list[str], typer.Argument(help=f"{inputs.INPUT_HELP} Or `mnist`, to download.")
    ],
    out: Annotated[Path, typer.Option(help="The model directory: new, empty or an earlier model.")],
    labels: inputs.LabelsFile = None,
    labels_from_names: inputs.LabelsFromNames = False,
    label_column: inputs.LabelColumn = None,
    no_labels: inputs.NoLabels = False,
    decimal: inputs.Decimal = None,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="WxH",
            help="The width and height that image files are resized to.",
            show_default="the preset's choice",
        ),
    ] = None,
    color: Annotated[
        bool | None, typer.Option("--colour/--grey", show_default="as the image files are")
    ] = None,
    preparation: Annotated[
        Literal["resize", "digit"] | None,
        typer.Option(
            metavar="METHOD",
            help="resize, or digit to crop and center each image's foreground as in MNIST.",
            show_default="digit if the data is centered like that",
        ),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(help="A CSV file's measurement. Can be repeated.", show_default="all"),
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(
            help="default, crop, photo, table, accurate, dense, deep, conv, mlp, dbn or iris.",
            show_default="chosen from the data",
        ),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A YAML file that changes a preset.")] = None,
    backbone: Annotated[
        str | None,
        typer.Option(
            metavar="NAME_OR_DIRECTORY",
            help="The pretrained network of the preset photo: a hub name, or a local copy.",
            show_default="the preset's",
        ),
    ] = None,
    outliers: Annotated[
        list[Path] | None,
        typer.Option(help="Known defects, for training and model selection. Can be repeated."),
    ] = None,
    false_alarm_rate: settings.FalseAlarmRate = None,
    trust_data: Annotated[
        bool | None, typer.Option(help=TRUST_DATA_HELP, show_default="if the model can learn it")
    ] = None,
    epochs: Annotated[
        int | None,
        typer.Option(min=1, help="Passes over the data.", show_default="the preset's"),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(min=0, max=2**63 - 1, help="The random seed.", show_default="the preset's"),
    ] = None,
    device: settings.Device = "auto",
    mnist_url: settings.MnistUrl = _MNIST_URL,
    cache: settings.Cache = None,
    bootstrap: Annotated[
        bool,
        typer.Option("--bootstrap", help="Publish it too, but do nothing if a model is published."),
    ] = False,
    redis: settings.Redis = defaults.REDIS_URL,
    queue: settings.Queue = defaults.QUEUE,
) -> None:
    """Fit a model to normal images, and set its thresholds. Prints the model's version."""
    if bootstrap:
        from oddsift.queue.connection import RedisQueue
        from oddsift.queue.models import get_published_version, publish_first_model

        redis_queue = RedisQueue(redis, queue)
        if version := get_published_version(redis_queue):
            log.info("queue %s has a model, so none is trained", queue)
            print(version)
            return

    from oddsift.artifacts.model_directory import check_destination, write_model
    from oddsift.schema.training_verdict import get_training_failure
    from oddsift.utils.allocator import set_malloc_thresholds
    from oddsift_trainer.config.preset_selection import ConfigRequest
    from oddsift_trainer.data.input_inference import InputOverrides
    from oddsift_trainer.data.mnist import fetch_mnist
    from oddsift_trainer.data.training_set import read_outliers, read_training_set

    options = inputs.build_read_options(labels, labels_from_names, label_column, no_labels, decimal)
    overrides = InputOverrides(
        _parse_size(size) if size else None, color, preparation, column or ()
    )
    config_request = ConfigRequest(preset, config, backbone)
    config_request.check_names()
    check_destination(out)
    paths = [fetch_mnist(mnist_url, cache) if name == "mnist" else Path(name) for name in data]
    with inputs.track_read_errors() as read_progress:
        input_spec, rows, row_labels, training_config = read_training_set(
            paths, options, overrides, read_progress, config_request
        )
        outlier_rows = (
            read_outliers(outliers, input_spec, options.decimal, read_progress)
            if outliers
            else None
        )

        load_torch()  # After reading, so that a mistyped path fails without this delay.
        from oddsift_cli.output.progress import show_training_progress
        from oddsift_trainer.train import train_model

        # Every training step allocates the same buffers.
        set_malloc_thresholds(mmap_threshold=256 << 20, trim_threshold=1 << 30)
        with show_training_progress() as report_progress:
            model = train_model(
                rows,
                row_labels,
                input_spec=input_spec,
                preset=training_config,
                outliers=outlier_rows,
                false_alarm_rate=false_alarm_rate,
                epochs=epochs,
                trust_data=trust_data,
                seed=seed,
                device=device,
                progress=report_progress,
            )
        write_model(model, out)
        rate = format_percent(model.manifest.false_alarm_rate)
        log.info("wrote %s, set for %s false alarms", out, rate)
        print(model.manifest.version)
        if failure := get_training_failure(model.manifest):
            log.error("error: the model is near chance, so `publish` refuses it: %s", failure)
            raise typer.Exit(_NEAR_CHANCE_EXIT_STATUS)
        if bootstrap and publish_first_model(redis_queue, model):
            log.info("published it to queue %s at %s", queue, redis_queue.address)
        elif bootstrap:
            log.warning(
                "queue %s had another model published during training, which is kept", queue
            )


def _parse_size(size: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d{0,3})(?:[xX\xd7]([1-9]\d{0,3}))?", size)):
        raise typer.BadParameter(f"{size!r} is not like 64 or 96x32", param_hint="--size")
    return int(match[2] or match[1]), int(match[1])
