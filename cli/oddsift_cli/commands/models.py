"""`oddsift publish`, `oddsift models` and `oddsift rollback`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from oddsift import defaults
from oddsift_cli import settings
from oddsift_cli.loading import load_torch
from oddsift_cli.output.text import print_json

log = logging.getLogger(__name__)


def publish_model(
    directory: Annotated[Path, typer.Argument(help="The model directory.")],
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Proceed even if it is near chance, or queued jobs will fail."
        ),
    ] = False,
    redis: settings.Redis = defaults.REDIS_URL,
    queue: settings.Queue = defaults.QUEUE,
) -> None:
    """Set the model that the queue's workers serve. Prints its version."""
    load_torch()
    from oddsift.artifacts.model_directory import read_model
    from oddsift.queue import models
    from oddsift.queue.connection import RedisQueue
    from oddsift.runtime.detector import Detector

    model = read_model(directory)
    Detector(model, "cpu").warm_up()  # Never publish a model that fails to score.
    redis_queue = RedisQueue(redis, queue)
    models.publish_model(redis_queue, model, force)
    log.info("published %s to queue %s at %s", directory, queue, redis_queue.address)
    print(model.manifest.version)


def show_models(
    json: settings.Json = False,
    redis: settings.Redis = defaults.REDIS_URL,
    queue: settings.Queue = defaults.QUEUE,
) -> None:
    """List the stored models, the most recently published first."""
    from oddsift.queue.connection import RedisQueue
    from oddsift.queue.models import list_models

    entries = list_models(RedisQueue(redis, queue))
    if json:
        print_json(entries)
        return
    for entry in entries:
        served = "  served" if entry.served else ""
        print(f"{entry.version}  {entry.published_at:%Y-%m-%dT%H:%M:%SZ}{served}")
    if not entries:
        log.info("no model is published: run `oddsift publish DIR`")


def roll_back_model(
    to: Annotated[
        str | None,
        typer.Option(help="A version from `oddsift models`.", show_default="the previous version"),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Proceed even if queued jobs will fail.")
    ] = False,
    redis: settings.Redis = defaults.REDIS_URL,
    queue: settings.Queue = defaults.QUEUE,
) -> None:
    """Switch the workers to an earlier model. Prints its version."""
    from oddsift.queue import models
    from oddsift.queue.connection import RedisQueue

    print(models.roll_back_model(RedisQueue(redis, queue), to, force))
