"""Scores claims in slices of a fraction of a second, since one job can take many minutes.

The scoring deadline applies to each slice, idle threads share a claim's slices, and a stopping
worker can cancel a claim between two of them.
"""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from oddsift.runtime.detector import Detector
from oddsift.schema.verdicts import Verdicts
from oddsift_worker.batching import DecodedClaim, JobBatch
from oddsift_worker.claims import Claim
from oddsift_worker.shutdown import StopRequest
from oddsift_worker.watchdog import Watchdog


class ScoredClaim(NamedTuple):
    verdicts: list[Verdicts]
    """One for each of the claim's batches."""
    slice_seconds: list[float]


class ClaimScorer:
    """Scores at most `slot_count` slices at once, each on one torch thread.

    Parallelizing each small operation gains less, and torch's idle threads spin on cores that Redis
    or another worker needs.
    """

    def __init__(self, slot_count: int, watchdog: Watchdog, stop: StopRequest) -> None:
        self._watchdog, self._stop = watchdog, stop
        self._slots = threading.Semaphore(slot_count)
        self._pool = ThreadPoolExecutor(slot_count, "slice", torch.set_num_threads, (1,))

    def score_claim(
        self, decoded: DecodedClaim, detector: Detector, slice_rows: int
    ) -> ScoredClaim:
        """Raise CancelledError if the worker stops before the last slice has started."""
        scored = ScoredClaim(verdicts=[], slice_seconds=[])
        for batch in decoded.batches:
            starts = range(0, max(len(batch.rows), 1), slice_rows)
            slices = [slice(start, start + slice_rows) for start in starts]
            score_slice = partial(self._score_slice, decoded.claim, detector, batch)
            results = self._pool.map(score_slice, slices) if slices[1:] else [score_slice(*slices)]
            verdicts, slice_seconds = zip(*results, strict=True)
            scored.verdicts.append(_concatenate_verdicts(verdicts))
            scored.slice_seconds.extend(slice_seconds)
        return scored

    def join_threads(self) -> None:
        self._pool.shutdown()

    def _score_slice(
        self, claim: Claim, detector: Detector, batch: JobBatch, rows: slice
    ) -> tuple[Verdicts, float]:
        with self._slots:
            if self._stop.is_scoring_canceled:
                raise CancelledError
            with self._watchdog.monitor_slice(claim):
                started_at = time.perf_counter()
                verdicts = detector.score_rows(batch.rows[rows], batch.claimed_indices[rows])
                return verdicts, time.perf_counter() - started_at


def _concatenate_verdicts(parts: Sequence[Verdicts]) -> Verdicts:
    if len(parts) == 1:
        return parts[0]
    return replace(
        parts[0],
        label=np.concatenate([part.label for part in parts]),
        mse=np.concatenate([part.mse for part in parts]),
        score=np.concatenate([part.score for part in parts]),
        reason_index=np.concatenate([part.reason_index for part in parts]),
    )
