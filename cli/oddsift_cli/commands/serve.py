"""`oddsift worker` and `oddsift web`."""

import os
import signal
from typing import Annotated

import typer

from oddsift import defaults
from oddsift_cli import settings
from oddsift_cli.loading import load_torch


def run_worker(
    redis: settings.Redis = defaults.REDIS_URL,
    queue: settings.Queue = defaults.QUEUE,
    device: settings.Device = "auto",
    threads: settings.Threads = None,
    metrics_host: settings.MetricsHost = defaults.HOST,
    metrics_port: settings.MetricsPort = None,
    result_ttl: settings.ResultTtl = defaults.RESULT_TTL_SECONDS,
    outlier_cap: settings.OutlierCap = None,
    scoring_deadline: settings.ScoringDeadline = defaults.SCORING_DEADLINE_SECONDS,
    burst: Annotated[bool, typer.Option("--burst", help="Exit once all jobs have ended.")] = False,
) -> None:
    """Score the queue's jobs with the published model, and serve /metrics and health checks."""
    _exit_on_signals(signal.SIGTERM)  # Startup takes seconds, and claims no jobs.
    load_torch()

    from oddsift.queue.connection import RedisQueue
    from oddsift_worker.process import get_default_thread_count, tune_process
    from oddsift_worker.worker import BatchWorker

    tune_process()
    BatchWorker(
        RedisQueue(redis, queue),
        device=device,
        threads=threads or get_default_thread_count(),
        metrics_host=metrics_host,
        metrics_port=metrics_port,
        result_ttl=result_ttl,
        outlier_cap=outlier_cap,
        scoring_deadline=scoring_deadline,
    ).work(burst)


def run_web_server(
    web_host: settings.WebHost = defaults.HOST,
    web_port: settings.WebPort = defaults.WEB_PORT,
    web_password: settings.WebPassword = None,
    metrics_only: Annotated[
        bool, typer.Option("--metrics-only", help="Serve /metrics, and no images.")
    ] = False,
    # An inherited TCP socket, used instead of --host and --port.
    socket_fd: Annotated[int | None, typer.Option(min=0, hidden=True)] = None,
    redis: settings.Redis = defaults.REDIS_URL,
    queue: settings.Queue = defaults.QUEUE,
) -> None:
    """Serve the outlier review page and the queue's /metrics. Never writes to Redis."""
    _exit_on_signals(signal.SIGTERM, signal.SIGINT)
    from oddsift_server.server import WebServer

    server = WebServer(redis, queue, web_password, metrics_only)
    listener = server.open_listener(web_host, web_port, socket_fd)  # Fails before torch loads.
    if not metrics_only:
        load_torch()
    server.serve_forever(listener)


def _exit_on_signals(*signals: signal.Signals) -> None:
    """Exit without unwinding: an exception in torch's import or kernels can abort the process."""
    for signal_number in signals:
        signal.signal(signal_number, lambda *_: os._exit(0))
