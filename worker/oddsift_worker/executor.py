"""The path of a claim (claim, decode, score, commit), and the threads on which claims overlap."""

import logging
from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

import torch
from rq.worker import WorkerStatus

from oddsift_worker.batching import build_outcomes, decode_claim
from oddsift_worker.claims import NO_CLAIM, NO_CRASH, Claim, ClaimManager, CrashReport
from oddsift_worker.limits import ClaimLimits, ClaimSizes
from oddsift_worker.metrics import Metrics
from oddsift_worker.model_manager import ModelManager
from oddsift_worker.scoring import ClaimScorer
from oddsift_worker.shutdown import StopRequest
from oddsift_worker.watchdog import Watchdog

log = logging.getLogger(__name__)

# A signal that arrives just as a wait begins doesn't interrupt it. Without polling, its handler
# would run only with the next signal's, and the two signals would count as one.
_SIGNAL_POLL_SECONDS = 0.1


class _InFlightClaim(NamedTuple):
    size_bytes: int
    future: Future[Claim | None]
    """Completes once the claim is committed."""


class ClaimExecutor:
    """Processes claims concurrently, and commits them one at a time in the order of claiming."""

    def __init__(
        self,
        claims: ClaimManager,
        model_manager: ModelManager,
        limits: ClaimLimits,
        watchdog: Watchdog,
        metrics: Metrics,
        stop: StopRequest,
    ) -> None:
        self._claims, self._model_manager, self._limits = claims, model_manager, limits
        self._metrics, self._stop = metrics, stop
        self._pool = ThreadPoolExecutor(
            limits.max_in_flight_claims, "claim", torch.set_num_threads, (1,)
        )
        self._scorer = ClaimScorer(limits.scoring_slot_count, watchdog, stop)
        self._sizes = ClaimSizes(0, 0, 0, 0)  # Each claim updates them for the loaded model.
        self._in_flight: deque[_InFlightClaim] = deque()
        self.status = WorkerStatus.IDLE
        self.crash_report = NO_CRASH

    def _process_claim(self) -> Iterator[Claim]:
        """Claim, decode, score and commit. `start_claim` picks the thread to resume at `yield`."""
        previous_commit = self._in_flight[-1].future if self._in_flight else None
        claim = self._stop.retry_until_stopped(self._claim_jobs, NO_CLAIM)
        yield claim

        detector = self._model_manager.detector
        assert detector is not None  # The model changes only while no claim is in flight.
        with self._record_crash(claim):
            decoded = decode_claim(claim, detector.manifest)
            try:
                scored = self._scorer.score_claim(decoded, detector, self._sizes.slice_rows)
            except CancelledError:  # The worker requeues its claims as it exits.
                log.warning("stopping: requeuing %d jobs that are not yet scored", len(claim.jobs))
                return
            outcomes = build_outcomes(decoded, scored.verdicts)

        if previous_commit:
            previous_commit.result()
        scoring_seconds = sum(scored.slice_seconds)
        self._model_manager.record_scoring_time(sum(map(len, scored.verdicts)), scoring_seconds)
        lost_ids = self._claims.commit_outcomes(
            claim, detector.version, outcomes, scoring_seconds, self._stop.get_commit_deadline
        )
        self._metrics.record_commit(decoded, scored, lost_ids)
        for job_id, error in decoded.failures.items():
            if job_id not in lost_ids:
                log.warning("job %r failed: %s", job_id.decode(errors="replace"), error)
        claim.jobs.clear()  # The main thread still references the claim while it claims the next.

    def start_claim(self) -> Claim:
        """Claim jobs, and process them on a pool thread, or inline if the claim is tiny."""
        steps = self._process_claim()
        claim = next(steps)
        if not claim.is_empty:
            self.status = WorkerStatus.BUSY
            if self._in_flight or claim.size_bytes >= self._sizes.inline_bytes:
                future = self._pool.submit(next, steps, None)
                self._in_flight.append(_InFlightClaim(claim.size_bytes, future))
            else:
                next(steps, None)
        elif not self._in_flight:
            self.status = WorkerStatus.SUSPENDED if claim.is_suspended else WorkerStatus.IDLE
        return claim

    @property
    def has_claims_in_flight(self) -> bool:
        return bool(self._in_flight)

    @property
    def has_capacity(self) -> bool:
        return (
            len(self._in_flight) < self._limits.max_in_flight_claims
            and sum(claim.size_bytes for claim in self._in_flight) < self._sizes.in_flight_bytes
        )

    def wait_for_oldest_claim(self) -> None:
        """Wait until the oldest claim in flight is committed, or raise its exception."""
        future = self._in_flight.popleft().future
        while not future.done():
            with suppress(TimeoutError):
                future.exception(_SIGNAL_POLL_SECONDS)
        future.result()

    def join_threads(self) -> None:
        self._pool.shutdown()
        self._scorer.join_threads()

    def _claim_jobs(self) -> Claim:
        manager, max_bytes = self._model_manager, 0
        if manager.can_score and (detector := manager.detector):
            self._sizes = self._limits.compute_sizes(
                detector.manifest.input, detector.max_batch_rows, manager.row_seconds
            )
            max_bytes = self._sizes.claim_bytes
        return self._claims.claim_jobs(manager.known_version, max_bytes, not self._in_flight)

    @contextmanager
    def _record_crash(self, claim: Claim) -> Iterator[None]:
        """Blame only the first claim that raises: after a CUDA fault, every later call fails."""
        try:
            yield
        except Exception as error:
            if self.crash_report is NO_CRASH:
                self.crash_report = CrashReport(claim.token, f"scoring raised {error!r:.300}")
            raise  # The worker exits, since only a new process recovers from such a fault.
