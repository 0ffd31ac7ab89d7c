"""Throughput and anomaly rate, from the totals that workers keep in Redis."""

import logging
import threading
import time
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddsift.errors import OddsiftError
from oddsift.queue.connection import RedisQueue
from oddsift.queue.status import read_status

log = logging.getLogger(__name__)

_SAMPLE_INTERVAL_SECONDS = 2
HISTORY_LENGTH = 150
_THROUGHPUT_WINDOW_SECONDS = 10
# Estimating a rate near 1% needs more images than estimating throughput.
_ANOMALY_WINDOW_SECONDS = 30


class RateSeries(NamedTuple):
    throughput: list[float]  # oldest first
    anomaly_rate: list[float | None]  # None for a window without images


class TrafficMonitor:
    """Samples continuously, so that a newly opened page shows the last minutes."""

    def __init__(self, queue: RedisQueue) -> None:
        self._queue = queue
        # Each sample is the time, the scored image count and the outlier count.
        self._samples: deque[tuple[float, int, int]] = deque(maxlen=HISTORY_LENGTH + 1)
        self._is_redis_up = True
        self._record_sample()
        threading.Thread(target=self._sample_forever, name="traffic", daemon=True).start()

    def compute_rates(self) -> RateSeries:
        # The totals decrease if Redis is flushed.
        deltas = np.diff(np.reshape(self._samples.copy(), (-1, 3)), axis=0).clip(0)
        short_windows = _sum_windows(deltas, _THROUGHPUT_WINDOW_SECONDS)
        long_windows = _sum_windows(deltas, _ANOMALY_WINDOW_SECONDS)
        return RateSeries(
            [image_count / seconds for seconds, image_count, _ in short_windows],
            [flagged / scored if scored else None for _, scored, flagged in long_windows],
        )

    def _sample_forever(self) -> None:
        while True:
            time.sleep(_SAMPLE_INTERVAL_SECONDS)
            self._record_sample()

    def _record_sample(self) -> None:
        try:
            status = read_status(self._queue)
        except OddsiftError as error:
            if self._is_redis_up:
                log.warning("%s", error)
            self._is_redis_up = False
        else:
            self._is_redis_up = True
            self._samples.append((time.monotonic(), status.images_scored, status.images_flagged))


def _sum_windows(deltas: NDArray[np.float64], window_seconds: int) -> list[list[float]]:
    """Return, for each row of `deltas`, the sum over the trailing `window_seconds`."""
    length = window_seconds // _SAMPLE_INTERVAL_SECONDS
    ends = range(1, len(deltas) + 1)
    return [deltas[max(end - length, 0) : end].sum(0).tolist() for end in ends]
