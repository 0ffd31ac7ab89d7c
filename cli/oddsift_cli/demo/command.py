"""`oddsift demo` and `oddsift demo-stream`."""

from pathlib import Path
from typing import Annotated

import typer

from oddsift import defaults
from oddsift_cli import settings
from oddsift_cli.signals import raise_exit_on_signals

_DEFAULT_PNG = Path("oddsift-demo.png")


@raise_exit_on_signals()
def run_demo(
    picture: Annotated[Path, typer.Option(help="Output PNG of the top scores.")] = _DEFAULT_PNG,
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Seconds to stream at full speed.", show_default="8")
    ] = None,
    serve: Annotated[
        bool, typer.Option("--serve", help="Then stream and serve the review page until Ctrl-C.")
    ] = False,
    web_port: settings.WebPort = defaults.WEB_PORT,
    device: settings.Device = "auto",
) -> None:
    """Train, then stream digits with injected outliers through a private Redis. Works offline."""
    from oddsift_cli.demo.run import run_demo_steps

    if seconds is None:
        seconds = 0 if serve else 8  # Each pass would add the same outliers to the page again.
    run_demo_steps(picture, seconds, device, web_port if serve else None)


@raise_exit_on_signals()
def run_demo_stream(
    rate: Annotated[int, typer.Option(min=1, max=100_000, help="Images per second.")] = 200,
    period: Annotated[
        float, typer.Option(min=1, help="Seconds per cycle of two bursts and one drift.")
    ] = 3600,
    allow_volatile_redis: settings.AllowVolatileRedis = False,
    redis: settings.Redis = defaults.REDIS_URL,
    queue: settings.Queue = defaults.QUEUE,
) -> None:
    """Submit digits with bursts of outliers and a slow drift, to test the monitoring."""
    from oddsift.client import Client
    from oddsift_cli.demo.producer import stream_digits

    stream_digits(Client(redis, queue, allow_volatile_redis=allow_volatile_redis), rate, period)
