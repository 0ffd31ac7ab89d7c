"""Compares `Detector.score` with PyOD's autoencoder, and `submit_many` with RQ's `enqueue_many`."""

import time
from functools import cache, partial

import numpy as np
import torch

from benchmarks.report import format_with_range
from benchmarks.speed.comparison import compute_median_ratio, measure_interleaved
from benchmarks.speed.queues import OddsiftSystem, RqSystem, create_batches
from oddsift import Detector

SCORING_BATCH_SIZES = (1, 32, 256, 4096, 65_536)
SCORING_DURATION_SECONDS = 1.0
JOB_COUNTS_BY_BATCH_SIZE = {1: 5000, 32: 2000, 256: 300, 4096: 24}


def run_scoring_study(options, report):
    def create_measurements(batch_size):
        measure_rate = partial(measure_detector_rate, options.model, batch_size=batch_size)
        return {
            "`Detector.score`": {"": partial(measure_rate, options.digits)},
            "on two threads": {"": partial(measure_rate, options.digits, thread_count=2)},
            "of floats": {"": partial(measure_rate, options.digits / 255)},
            "PyOD": {"": partial(measure_pyod_rate, options.digits, batch_size)},
        }

    rates_by_size = {
        batch_size: measure_interleaved(create_measurements(batch_size), options.rounds)
        for batch_size in SCORING_BATCH_SIZES
    }
    title = "images/s, by images per call"
    ratios = _report_comparison(report, title, rates_by_size, "`Detector.score`", "PyOD")
    report.check_target("`Detector.score` ÷ PyOD", [ratios[4096], ratios[65_536]], minimum=5)


def run_submitting_study(options, report):
    def measure_rate(system, batch_size):
        jobs = create_batches(options.digits, batch_size, JOB_COUNTS_BY_BATCH_SIZE[batch_size])
        with system.start_server("always"):
            start_time = time.perf_counter()
            system.enqueue_jobs(jobs)
            return batch_size * len(jobs) / (time.perf_counter() - start_time)

    systems = {
        "`submit_many`": OddsiftSystem(options.model),
        "`enqueue_many`": RqSystem("Worker", thread_count=1),
    }
    rates_by_size = {}
    for batch_size in JOB_COUNTS_BY_BATCH_SIZE:
        measurements = {
            name: {"": partial(measure_rate, system, batch_size)}
            for name, system in systems.items()
        }
        rates_by_size[batch_size] = measure_interleaved(measurements, options.rounds)
    title = "images enqueued/s, by images per job"
    ratios = _report_comparison(report, title, rates_by_size, *systems)
    checked_ratios = [ratios[batch_size] for batch_size in (32, 256, 4096)]
    report.check_target("`submit_many` ÷ `enqueue_many`", checked_ratios, minimum=5)


def measure_detector_rate(model, images, batch_size, thread_count=1, device="cpu"):
    images = images if images.dtype == np.uint8 else images.astype(np.float32)
    return _measure_scoring_rate(Detector(model, device).score, images, batch_size, thread_count)


def measure_pyod_rate(images, batch_size):
    network = _fit_pyod_autoencoder()
    network.batch_size = min(batch_size, 512)  # PyOD also uses it to score; its default 32 is slow.

    def score_batch(pixels):
        return network.decision_function(pixels / np.float32(255))

    rows = images.reshape(len(images), -1)
    return _measure_scoring_rate(score_batch, rows, batch_size, thread_count=1)


@cache
def _fit_pyod_autoencoder():
    from pyod.models.auto_encoder import AutoEncoder

    disabled_features = {"preprocessing": False, "batch_norm": False, "dropout_rate": 0}
    network = AutoEncoder(
        hidden_neuron_list=[250, 10], epoch_num=1, verbose=0, device="cpu", **disabled_features
    )
    return network.fit(np.random.default_rng(0).random((256, 784), np.float32))


def _measure_scoring_rate(score_batch, images, batch_size, thread_count):
    """Return images per second, after a warm-up."""
    torch.set_num_threads(thread_count)
    batches = create_batches(images, batch_size, 64)
    for warmup_batch in batches[: max(16_384 // batch_size, 1)]:
        score_batch(warmup_batch)
    start_time, call_count = time.perf_counter(), 0
    while (elapsed_seconds := time.perf_counter() - start_time) < SCORING_DURATION_SECONDS:
        score_batch(batches[call_count % len(batches)])
        call_count += 1
    return call_count * batch_size / elapsed_seconds


def _report_comparison(report, title, rates_by_size, name, baseline_name):
    """Print the rates, and return the ratio of `name` to `baseline_name` by batch size."""
    ratios = {
        batch_size: compute_median_ratio(rates, name, baseline_name)
        for batch_size, rates in rates_by_size.items()
    }
    rows = {
        row_name: [format_with_range(rates[row_name]) for rates in rates_by_size.values()]
        for row_name in rates_by_size[1]
    }
    rows[f"{name} ÷ {baseline_name}"] = [f"{ratio:.1f}" for ratio in ratios.values()]
    report.print_table(title, [f"{batch_size:,}" for batch_size in rates_by_size], rows)
    return ratios
