"""The demo's steps, which use the production trainer, Redis, worker and client."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from rich.console import Console

from oddsift import Batch, Client, defaults
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import publish_model
from oddsift_cli.demo import summary
from oddsift_cli.demo.live import RatePrinter
from oddsift_cli.demo.producer import stream_digits
from oddsift_cli.demo.sample import NORMAL, DemoSet, create_demo_set, load_sample
from oddsift_cli.output.progress import show_training_progress
from oddsift_cli.processes import (
    build_queue_command,
    start_private_redis,
    start_process,
    start_web_server,
)
from oddsift_trainer.train import train_model

_IMAGES_PER_JOB = 256
_SERVE_IMAGES_PER_SECOND, _SERVE_PERIOD_SECONDS = 200, 300


def run_demo_steps(output_path: Path, seconds: float, device: str, web_port: int | None) -> None:
    """Unless `web_port` is None, serve the review page on it and stream until interrupted."""
    console = Console(stderr=True, highlight=False)
    sample = load_sample()
    demo_set = create_demo_set(sample)

    console.print("[bold]1. Starting a private Redis")
    with start_private_redis() as redis, Client(redis.url) as client, ExitStack() as stack:
        if web_port is not None:  # Before training, so that a port conflict fails fast.
            log_path = redis.socket.with_name("web.log")
            web = start_web_server(redis.url, defaults.QUEUE, log_path, port=web_port)
            page_url = stack.enter_context(web)

        console.print(f"[bold]2. Training on {len(sample['train_images']):,} MNIST digits")
        with show_training_progress() as progress:
            model = train_model(
                sample["train_images"], sample["train_labels"], device=device, progress=progress
            )

        console.print(f"[bold]3. Publishing model {model.manifest.version} and starting a worker")
        publish_model(RedisQueue(redis.url, defaults.QUEUE), model)
        options = ("--device", device, "--metrics-host", defaults.HOST, "--metrics-port", "0")
        command = build_queue_command("worker", redis.url, defaults.QUEUE, *options)
        log_path = redis.socket.with_name("worker.log")
        worker = stack.enter_context(start_process(command, log_path))
        metrics_url = worker.wait_until_ready(lambda: client.status().workers)[0].metrics_url
        normal_count = (demo_set.kinds == NORMAL).sum()
        console.print(
            f"[bold]4. Streaming {normal_count:,} unseen digits and "
            f"{len(demo_set.kinds) - normal_count} injected outliers"
            f"{', repeatedly' * (seconds > 0)}[/]\n  live metrics from {metrics_url}"
        )
        scores = _score_stream(client, demo_set, seconds, RatePrinter(metrics_url, console))
        summary.show_results(output_path, demo_set, scores, client.status().images_scored)

        if web_port is not None:
            console.print(f"\n[bold]5. Review the outliers at {page_url}[/]\n  Ctrl-C exits.")
            stream_digits(client, _SERVE_IMAGES_PER_SECOND, _SERVE_PERIOD_SECONDS)


def _score_stream(
    client: Client, demo_set: DemoSet, seconds: float, rate_printer: RatePrinter
) -> NDArray[np.float32]:
    """Submit `demo_set` in full passes for `seconds`, at least once. Return each image's score."""
    starts = range(0, len(demo_set.images), _IMAGES_PER_JOB)
    job_slices = [slice(start, start + _IMAGES_PER_JOB) for start in starts]
    sources = [f"sample {index:04} ({kind})" for index, kind in enumerate(demo_set.kinds)]
    deadline = time.monotonic() + seconds

    def generate_batches() -> Iterator[Batch]:
        while True:
            for rows in job_slices:
                yield Batch(demo_set.images[rows], demo_set.labels[rows], sources[rows])
            if time.monotonic() >= deadline:
                return

    scores = np.empty(len(demo_set.images), np.float32)
    for rows, verdicts in zip(cycle(job_slices), client.stream(generate_batches())):
        scores[rows] = verdicts.score
        rate_printer.print_if_due()
    return scores
