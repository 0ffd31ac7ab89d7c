"""Times the commands and calls that no other study covers, on small and on large inputs."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.detection.scanner import simulate_scans
from benchmarks.resource_usage import measure_oddsift
from oddsift import Client, Detector
from oddsift.artifacts.model_directory import write_model
from oddsift_cli.processes import start_private_redis

# Multiples of the base size: 10,000 images, outliers or jobs, and 60,000 images for training.
SCALE_FACTORS = (0.1, 10)


def run_study(options, report):
    columns = []
    for scale in SCALE_FACTORS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            write_model(options.model, directory / "model")
            columns.append(
                dict(_time_local_operations(options, directory, scale))
                | dict(_time_queue_operations(options, directory, round(10_000 * scale)))
            )
    rows = {name: [column[name] for column in columns] for name in columns[0]}
    report.print_table("seconds, by multiple of the base size", [*map(str, SCALE_FACTORS)], rows)


def _time_local_operations(options, directory, scale):
    test = _sample_digits(options, round(10_000 * scale))
    training = _sample_digits(options, round(60_000 * scale))
    np.savez(test_path := directory / "test.npz", **test)
    np.savez(training_path := directory / "training.npz", **training)
    inputs = (test_path, "--model", directory / "model")
    yield "`train`", _time_command("train", training_path, "--out", directory / "new")
    yield "`calibrate`", _time_command("calibrate", *inputs, "--out", directory / "new")
    yield "`evaluate`", _time_command("evaluate", *inputs, "--outliers", test_path)
    yield "`report`", _time_command("report", *inputs, "--out", directory / "report.html")

    detector = Detector(options.model, "cpu")
    yield "`Detector.load`", _time_call(partial(Detector.load, directory / "model", "cpu"))
    yield "`Detector.explain`", _time_call(partial(detector.explain, test["images"]))
    scans = simulate_scans(test["images"][:100], digit_size=56, max_padding=8, jpeg_quality=80)
    scans *= round(100 * scale)
    yield "`prepare`, of small scans", _time_call(partial(detector.prepare, scans))


def _time_queue_operations(options, directory, item_count):
    """Time operations on a queue with `item_count` invalid jobs and `item_count` outliers."""
    with start_private_redis() as redis, Client(redis.url) as client:

        def time_command(*arguments):
            return _time_command(*arguments, "--redis", redis.url)

        def read_outliers(group):
            return client.outliers(group, timeout=0)

        invalid_ids = client.submit_many(np.zeros((item_count, 1, 3, 3), np.uint8))
        yield "`publish`, with jobs queued", time_command("publish", directory / "model", "--force")
        outlier_images = np.resize(options.sample["clothes_images"], (1000, 28, 28))
        valid_ids = client.submit_many([outlier_images] * (item_count // len(outlier_images)))
        yield "`worker --burst`, with invalid jobs", time_command("worker", "--burst")
        yield "`status`", time_command("status")
        yield "`models`", time_command("models")
        yield "`failed`", time_command("failed")
        retried_ids = invalid_ids[: item_count // 10]
        yield "`failed --retry`, of 10%", time_command("failed", "--retry", *retried_ids)
        yield "`failed --drop --all`", time_command("failed", "--drop", "--all")
        yield "`Client.result`", _time_call(lambda: [*map(client.result, valid_ids)])
        yield "`Client.outliers`", _time_call(lambda: sum(1 for _ in read_outliers("a")))
        acknowledgments = (outlier.ack() for outlier in read_outliers("b"))
        yield "the same, with `Outlier.ack`", _time_call(lambda: [*acknowledgments])
        yield "the same, with `Client.ack`", _time_call(lambda: client.ack(read_outliers("c")))


def _sample_digits(options, image_count):
    """Randomize each pixel's lowest bit, so that no image is a duplicate or a training image."""
    rng, sample = np.random.default_rng(0), options.sample
    indices = rng.integers(len(sample["train_images"]), size=image_count)
    images = sample["train_images"][indices]
    images ^= rng.integers(0, 2, images.shape, np.uint8)
    return {"images": images, "labels": sample["train_labels"][indices]}


def _time_command(*arguments):
    usage = measure_oddsift(*arguments)
    return f"{usage.seconds:.1f} ({usage.peak_mb:,.0f} MB)"


def _time_call(function):
    start_time = time.perf_counter()
    function()
    return f"{time.perf_counter() - start_time:.2f}"
