"""Keeps a bounded number of jobs in flight, and yields their verdicts in order."""

import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice

from oddsift.errors import InputError, OddsiftError, OverloadedError
from oddsift.queue.codecs.jobs import EncodedJob
from oddsift.queue.collect import collect_ready_results, collect_results
from oddsift.queue.connection import RedisQueue
from oddsift.queue.retry import compute_deadline, retry_on_disconnect
from oddsift.queue.submit import Submitter
from oddsift.schema.batch import Batch, Images
from oddsift.schema.verdicts import Verdicts

# A source that blocks for longer is treated as live. Redis's timeouts for blocking reads are too
# coarse to wait between the batches of a faster source.
_LIVE_SOURCE_SECONDS = 0.1
# Polling for results after every small batch would double the round trips.
_POLL_INTERVAL_SECONDS = 0.01


@dataclass
class JobStream:
    queue: RedisQueue
    submitter: Submitter
    max_in_flight: int
    timeout: float | None
    result_ttl: int | None
    # Each job's id, and whether it can be resent.
    _pending: deque[tuple[str, bool]] = field(default_factory=deque)

    def score_batches(self, batches: Iterable[Batch | Images]) -> Generator[Verdicts, None, None]:
        try:
            yield from self._run_pipeline(batches)
        except OddsiftError as error:
            error.accepted = tuple(self._get_pending_ids())
            raise

    def _run_pipeline(self, batches: Iterable[Batch | Images]) -> Iterator[Verdicts]:
        # An iterator can block at any time, so its batches are not buffered to share a round trip.
        group_size = max(self.max_in_flight // 2, 1) if isinstance(batches, Sequence) else 1
        source = iter(batches)
        polled_at = time.monotonic()
        while True:
            read_started_at = time.monotonic()
            jobs: list[EncodedJob] = []
            try:
                group = list(islice(source, group_size))
                source_seconds = time.monotonic() - read_started_at
                jobs.extend(self.submitter.encode_batches(group, self.timeout))
            except Exception:
                # The batches before an invalid one still get their verdicts.
                yield from self._submit_jobs(jobs)
                yield from self._drain_pending(0)
                raise
            if not jobs:
                break
            yield from self._submit_jobs(jobs)
            yield from self._drain_pending(self.max_in_flight - group_size)
            if source_seconds > _LIVE_SOURCE_SECONDS:
                # Deliver a live source's verdicts before blocking on its next batch.
                while results := self._poll_results(wait_seconds=source_seconds):
                    yield from self._deliver_results(results)
            elif time.monotonic() - polled_at > _POLL_INTERVAL_SECONDS:
                yield from self._deliver_results(self._poll_results(wait_seconds=0))
                polled_at = time.monotonic()
        yield from self._drain_pending(0)

    def _submit_jobs(self, jobs: list[EncodedJob]) -> Iterator[Verdicts]:
        while jobs:
            try:
                self._enqueue_jobs(jobs, wait_for_capacity=False)
            except OverloadedError:
                if self._pending:  # This stream's unread results may be what fills Redis.
                    yield from self._drain_pending(len(self._pending) // 2)
                else:
                    self._enqueue_jobs([jobs.pop(0)], wait_for_capacity=True)
            except InputError:
                # One invalid job fails its entire call, so resend the jobs individually.
                if len(jobs) == 1:
                    yield from self._drain_pending(0)
                    raise
                while jobs:
                    yield from self._submit_jobs([jobs.pop(0)])

    def _enqueue_jobs(self, jobs: list[EncodedJob], wait_for_capacity: bool) -> None:
        """Move each job that Redis accepts from `jobs` to `_pending`."""
        unanswered_count = self.queue.unanswered_count
        accepted_ids: Sequence[str] = ()
        try:
            accepted_ids = self.submitter.enqueue_jobs(
                jobs, self.timeout, wait_for_capacity, self.result_ttl
            )
        except OddsiftError as error:
            accepted_ids = error.accepted
            raise
        finally:
            # An unanswered call can still reach Redis after its job has been freed.
            is_resent = self.queue.unanswered_count != unanswered_count
            accepted_jobs = jobs[: len(accepted_ids)]
            self._pending.extend((job.id, job.has_custom_id or is_resent) for job in accepted_jobs)
            del jobs[: len(accepted_ids)]

    def _drain_pending(self, max_pending: int) -> Iterator[Verdicts]:
        while len(self._pending) > max_pending:
            results = collect_results(self.queue, self._get_pending_ids(), self.timeout)
            yield from self._deliver_results(results)

    def _poll_results(self, wait_seconds: float) -> list[Verdicts]:
        if not (job_ids := self._get_pending_ids()):
            return []
        return collect_ready_results(self.queue, job_ids, wait_seconds, self.timeout)

    def _deliver_results(self, results: list[Verdicts]) -> Iterator[Verdicts]:
        consumed_jobs = set()
        try:
            for verdicts in results:
                yield verdicts
                consumed_jobs.add(self._pending.popleft())
        finally:
            # A batch that was submitted twice under one id must stay for its second read.
            if freeable := consumed_jobs - set(self._pending):
                pairs = ((job_id, str(int(can_resend))) for job_id, can_resend in freeable)
                free_results = partial(
                    self.queue.run_script, "free_results", *chain.from_iterable(pairs)
                )
                retry_on_disconnect(self.queue, free_results, compute_deadline(self.timeout))

    def _get_pending_ids(self) -> list[str]:
        return [job_id for job_id, _ in self._pending]
