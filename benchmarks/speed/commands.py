"""Measures the commands' startup time, and how `scan` and `submit` scale with input size."""

import gzip
import statistics
import struct
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.report import format_with_range
from benchmarks.resource_usage import measure_oddsift
from benchmarks.speed.queues import QUEUE, OddsiftSystem
from oddsift.artifacts.model_directory import write_model

IMAGE_COUNTS = (200_000, 2_000_000)


def run_study(options, report):
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_model(options.model, directory / "model")
        _measure_startup(options, directory, report)
        rows = {}
        for suffix in (".npy", ".gz"):
            paths = [
                _write_images(directory / f"{image_count}{suffix}", options.digits, image_count)
                for image_count in IMAGE_COUNTS
            ]
            for command in ("scan", "submit"):
                small, large = (_measure_file(options, directory, command, path) for path in paths)
                rows[f"`{command}` of {suffix}"] = [
                    f"{usage.seconds:.1f} s, {usage.peak_mb:.0f} MB" for usage in (small, large)
                ]
                time_ratio = large.seconds / small.seconds
                memory_ratio = large.peak_mb / small.peak_mb
                report.check_target(f"time ratio of {command}", time_ratio, maximum=11)
                report.check_target(f"memory ratio of {command}", memory_ratio, maximum=1.05)
        report.print_table("images", [f"{image_count:,}" for image_count in IMAGE_COUNTS], rows)


def _measure_startup(options, directory, report):
    np.save(input_path := directory / "small.npy", options.digits[:32])
    with OddsiftSystem(options.model).start_server("always") as system:
        queue_options = ("--redis", system.server.url, "--queue", QUEUE)
        commands = {
            "--help": (),
            "status": queue_options,
            "submit": (input_path, *queue_options),
            "scan": (input_path, "--model", directory / "model"),
        }
        durations = {
            name: [measure_oddsift(name, *arguments).seconds for _ in range(5)]
            for name, arguments in commands.items()
        }
    rows = {"start to exit": [format_with_range(seconds, 2) for seconds in durations.values()]}
    report.print_table("seconds", [f"`{name}`" for name in durations], rows)
    for name in ("--help", "status", "submit"):
        report.check_target(f"duration of {name}", statistics.median(durations[name]), maximum=0.5)


def _measure_file(options, directory, command, path):
    if command == "scan":
        return measure_oddsift("scan", path, "--model", directory / "model", "--format", "jsonl")
    with OddsiftSystem(options.model).start_server("always") as system:
        return measure_oddsift("submit", path, "--redis", system.server.url, "--queue", QUEUE)


def _write_images(path, digits, image_count):
    """Write a .npy file or a gzipped IDX file, according to the suffix of `path`."""
    images = np.resize(digits, (image_count, 28, 28))
    if path.suffix == ".npy":
        np.save(path, images)
    else:
        with gzip.open(path, "wb", 1) as file:
            file.write(struct.pack(">4I", 0x803, *images.shape))
            file.write(images.reshape(-1))
    return path
