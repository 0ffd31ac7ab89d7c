"""Checks the targets for an H100 or H200, on the device that `--device` selects."""

import time

import numpy as np
import torch

from benchmarks.report import format_with_range
from benchmarks.speed.python_api import measure_detector_rate
from benchmarks.speed.queues import OddsiftSystem, create_batches
from oddsift import Detector
from oddsift_trainer.train import train_model

SCORE_TOLERANCE = 1e-3
TRAINING_IMAGE_COUNT, SCORED_IMAGE_COUNT = 60_000, 1 << 21


def run_study(options, report):
    device, sample, rows = options.device, options.sample, {}

    # Training time depends on the image count, so repeat the sample up to the size of MNIST.
    indices = np.arange(TRAINING_IMAGE_COUNT) % len(sample["train_images"])
    start_time = time.perf_counter()
    model = train_model(
        sample["train_images"][indices], sample["train_labels"][indices], device=device
    )
    training_seconds = time.perf_counter() - start_time
    rows["training time, s"] = [f"{training_seconds:.1f}", "15"]
    report.check_target("training time", training_seconds, maximum=15)

    images = np.concatenate([options.digits, options.digits[..., ::-1]])
    actual, expected = (Detector(model, name).score(images) for name in (device, "cpu"))
    is_outside_tolerance = abs(expected.score - 1) > SCORE_TOLERANCE
    mismatch_count = ((actual.outlier != expected.outlier) & is_outside_tolerance).sum()
    row_name = f"flags that differ from the CPU's, over {SCORE_TOLERANCE} from the threshold"
    rows[row_name] = [f"{mismatch_count}", "0"]
    report.check_target("flag mismatch count", mismatch_count, maximum=0)

    thread_count = torch.get_num_threads()
    rates = [
        measure_detector_rate(options.model, images, SCORED_IMAGE_COUNT, thread_count, device)
        for _ in range(options.rounds)
    ]
    rows["`Detector.score`, images/s"] = [format_with_range(rates), "10,000,000"]
    report.check_target("`Detector.score` throughput", np.median(rates), minimum=1e7)

    for batch_size in (256, 4096):
        rates = []
        for _ in range(options.rounds):
            with OddsiftSystem(options.model, "--device", device).start_server("always") as system:
                jobs = create_batches(options.digits, batch_size, SCORED_IMAGE_COUNT // batch_size)
                rates.append(system.measure_drain_rate(jobs))
        row_name = f"one worker, {batch_size:,} images per job"
        rows[row_name] = [format_with_range(rates), "1,000,000"]
        report.check_target(f"throughput of {row_name}", np.median(rates), minimum=1e6)
    report.print_table(f"on {device}", ("measured", "target"), rows)
