"""An endless stream of digits, with bursts of outliers and a slow drift in brightness."""

import logging
import time
from collections.abc import Iterator
from itertools import count

import numpy as np

from oddsift import Batch, Client
from oddsift_cli.demo.sample import NORMAL, OUTLIER_KINDS, inject_outliers, load_sample

log = logging.getLogger(__name__)

_JOBS_PER_SECOND = 5
# These are fractions of a period. The drift lasts until the period ends.
_BURST_INTERVALS = ((0.05, 0.1), (0.3, 0.35))
_DRIFT_START = 0.5
_BASE_OUTLIER_RATE, _BURST_OUTLIER_RATE = 0.003, 0.25
_MIN_BRIGHTNESS = 0.8


def stream_digits(client: Client, images_per_second: int, period_seconds: float) -> None:
    batches = _generate_batches(images_per_second, period_seconds)
    # A low `in_flight` gives backpressure: without workers, the stream blocks.
    for _ in client.stream(batches, in_flight=16, timeout=None):
        pass


def _generate_batches(images_per_second: int, period_seconds: float) -> Iterator[Batch]:
    sample, rng = load_sample(), np.random.default_rng()
    batch_size = max(round(images_per_second / _JOBS_PER_SECOND), 1)
    interval_seconds, due_time, logged_phase = batch_size / images_per_second, time.monotonic(), ""
    for job_index in count():
        position = job_index * interval_seconds / period_seconds % 1
        phase, outlier_rate, brightness = _get_phase(position)
        if phase != logged_phase:
            log.info("sending %s", logged_phase := phase)
        outlier_mask = rng.random(batch_size) < outlier_rate
        kinds = np.where(outlier_mask, rng.choice(OUTLIER_KINDS, batch_size), NORMAL)
        indices = rng.integers(len(sample["test_images"]), size=batch_size)
        demo_set = inject_outliers(sample, indices, kinds, rng)
        images = np.rint(demo_set.images * brightness).astype(np.uint8)
        start = job_index * batch_size
        sources = [f"scan {index:07} ({kind})" for index, kind in enumerate(kinds, start)]
        yield Batch(images, demo_set.labels, sources)
        due_time = max(due_time + interval_seconds, time.monotonic())
        time.sleep(max(due_time - time.monotonic(), 0))


def _get_phase(position: float) -> tuple[str, float, float]:
    """Return the phase's name, outlier rate and brightness at `position`, in 0..1 of a period."""
    if any(start <= position < end for start, end in _BURST_INTERVALS):
        return "a burst of outliers", _BURST_OUTLIER_RATE, 1
    if position < _DRIFT_START:
        return "normal digits", _BASE_OUTLIER_RATE, 1
    brightness = float(np.interp(position, (_DRIFT_START, 1), (1, _MIN_BRIGHTNESS)))
    return "digits with brightness drift", _BASE_OUTLIER_RATE, brightness
