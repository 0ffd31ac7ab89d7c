"""Measures a model's scoring cost on its device, which ranges from microseconds to seconds."""

import math
import time

import numpy as np

from oddsift.runtime.detector import Detector
from oddsift.schema.labels import UNLABELED

# A batch grows until it amortizes a call's fixed costs, by its row count or by its duration.
_MAX_BATCH_ROWS, _BATCH_SECONDS = 512, 0.2
_MAX_RUN_COUNT, _MAX_TOTAL_SECONDS = 6, 1.0


def measure_row_seconds(detector: Detector) -> float:
    """Return the time to score one row: the minimum of several runs, since noise only adds."""
    max_row_count = min(detector.max_batch_rows, _MAX_BATCH_ROWS)
    row_seconds, deadline = math.inf, math.inf
    for _ in range(_MAX_RUN_COUNT):
        row_count = int(np.clip(_BATCH_SECONDS / row_seconds, 1, max_row_count))
        rows = np.zeros((row_count, detector.manifest.input.value_count), np.uint8)
        started_at = time.perf_counter()
        detector.score_rows(rows, np.full(row_count, UNLABELED, np.intp))
        ended_at = time.perf_counter()
        row_seconds = min(row_seconds, (ended_at - started_at) / row_count)
        if ended_at > deadline:
            break
        # The first run initializes kernels, so the time limit starts after it.
        deadline = min(deadline, ended_at + _MAX_TOTAL_SECONDS)
    return row_seconds
