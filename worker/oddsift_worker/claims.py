"""Claims jobs from the queue under a lease, and commits their outcomes."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from oddsift.errors import InputError, OddsiftError, OverloadedError, RedisUnavailableError
from oddsift.queue.chunks import download_part, get_field_value
from oddsift.queue.codecs.chunks import parse_layout
from oddsift.queue.codecs.jobs import Content
from oddsift.queue.codecs.protocol import parse_field_pairs
from oddsift.queue.connection import Argument, RedisQueue
from oddsift.queue.retry import retry_on_disconnect
from oddsift_worker.commit import Outcome, write_outcomes
from oddsift_worker.limits import DEFAULT_CLAIM_BYTES

LEASE_SECONDS = 10
"""How long a crashed worker's jobs wait before another worker requeues them."""

MAX_CRASH_COUNT = 3
"""A job fails once this many workers have crashed with only that job in flight."""

FAILURE_TTL_SECONDS = 7 * 24 * 3600
_MAX_CLAIM_JOBS = 1024


class ClaimedJob(NamedTuple):
    id: bytes
    call: bytes
    labels: Content
    sources: Content
    pixels: Content
    enqueued_at: bytes
    other_fields: list[bytes]
    """Alternating names and values. Empty if the hash is unchanged since it was enqueued."""
    chunked_sources_bytes: int = 0
    download_error: str = ""

    @property
    def is_repeated(self) -> bool:
        """Whether the job was resubmitted after its result was deleted, and is already counted."""
        return b"repeated" in self.other_fields[::2]

    @property
    def is_staged(self) -> bool:
        """Whether an earlier worker stored the job's result, which is then final."""
        return b"staged_model" in self.other_fields[::2]


@dataclass(frozen=True)
class Claim:
    published_version: str = ""
    """Empty if no model is published."""
    is_suspended: bool = False
    token: bytes = b""
    claimed_at: float = 0
    is_suspect: bool = False
    """A worker crashed with these jobs in flight, so no other claim may overlap with this one."""
    size_bytes: int = 0
    """After decompression."""
    jobs: list[ClaimedJob] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not self.token  # Not `jobs`, which is cleared after the commit.


NO_CLAIM = Claim()


class CrashReport(NamedTuple):
    """The claim that made the worker exit, and why."""

    token: bytes
    cause: str


NO_CRASH = CrashReport(b"", "")


class ClaimManager:
    def __init__(
        self, queue: RedisQueue, worker_name: str, worker_key: str, result_ttl: int
    ) -> None:
        self._queue, self._result_ttl = queue, result_ttl
        self._worker_name, self._worker_key = worker_name, worker_key
        self._held_tokens: set[bytes] = set()
        self._last_claim_failed = False

    def claim_jobs(
        self, known_version: str, max_bytes: int = DEFAULT_CLAIM_BYTES, allow_suspects: bool = True
    ) -> Claim:
        """Lease the oldest jobs, up to and including the one that reaches `max_bytes`.

        The claim is empty if `max_bytes` is 0, the queue is suspended, or the published model
        is not `known_version`.
        """
        if self._last_claim_failed:  # Redis may have leased jobs in a reply that was lost.
            held_tokens = self._held_tokens.copy()
            self._queue.run_script("release_claims", self._worker_name, *NO_CRASH, *held_tokens)
        self._last_claim_failed = True
        version, suspended, token, claimed_at, suspect, size_bytes, jobs = self._queue.run_script(
            "claim",
            self._worker_name,
            known_version,
            int(allow_suspects),
            _MAX_CLAIM_JOBS if max_bytes else 0,
            max_bytes,
            LEASE_SECONDS,
            MAX_CRASH_COUNT,
        )
        if jobs:
            self._held_tokens.add(token)
            try:
                jobs = self._fetch_content([ClaimedJob(*fields) for fields in jobs])
            except OddsiftError:
                self._held_tokens.discard(token)
                raise
        self._last_claim_failed = False
        return Claim(
            *(version.decode(), bool(suspended), token, float(claimed_at), bool(suspect)),
            *(size_bytes, jobs),
        )

    def wait_for_jobs(self, timeout_seconds: float) -> None:
        """Block until a job is queued or `timeout_seconds` have passed, without claiming it."""
        queue_key = self._queue.keys.waiting
        try:
            with self._queue.translate_errors() as redis:  # Head to head leaves the list unchanged.
                redis.blmove(queue_key, queue_key, timeout_seconds, "LEFT", "LEFT")
        except (RedisUnavailableError, OverloadedError):
            time.sleep(timeout_seconds)  # The next claim reports the error.

    def _fetch_content(self, jobs: list[ClaimedJob]) -> list[ClaimedJob]:
        """Fetch the large pixels that claim.lua omits. A job deleted meanwhile gets none."""
        indices = [index for index, job in enumerate(jobs) if job.pixels is None]
        with self._queue.translate_errors() as redis, redis.pipeline(transaction=False) as pipeline:
            for index in indices:
                pipeline.hget(self._queue.keys.job_prefix.encode() + jobs[index].id, "pixels")
            replies = [*map(get_field_value, pipeline.execute(raise_on_error=False))]
        for index, pixels in zip(indices, replies, strict=True):
            job = jobs[index]._replace(pixels=pixels or b"")
            jobs[index] = self._download_chunks(job) if job.other_fields else job
        return jobs

    def _download_chunks(self, job: ClaimedJob) -> ClaimedJob:
        layout_json = parse_field_pairs(job.other_fields).get("chunks")
        if not layout_json or job.is_staged:
            return job
        download = partial(download_part, self._queue, job.id)
        try:
            layout = parse_layout(layout_json)
            return job._replace(
                labels=download("labels", layout.labels),
                sources=download("sources", layout.sources),
                pixels=download("pixels", layout.pixels),
                chunked_sources_bytes=layout.sources,
            )
        except InputError as error:
            return job._replace(download_error=str(error))

    def commit_outcomes(
        self,
        claim: Claim,
        model_version: str,
        outcomes: list[Outcome],
        scoring_seconds: float,
        deadline: float | Callable[[], float] = 0,
    ) -> set[bytes]:
        """Return the ids of the jobs that `claim` had lost, for which nothing was written.

        Each script call is retried while Redis is unavailable, until `deadline`.
        """

        def run_script(script: str, *arguments: Argument) -> Any:
            return retry_on_disconnect(
                self._queue, partial(self._queue.run_script, script, *arguments), deadline
            )

        settings = (
            *(self._worker_name, self._worker_key, model_version, claim.claimed_at),
            *(scoring_seconds, self._result_ttl, FAILURE_TTL_SECONDS),
        )
        lost_ids = write_outcomes(run_script, claim.token, model_version, settings, outcomes)
        self._held_tokens.discard(claim.token)
        return lost_ids

    def renew_leases(self) -> int:
        """Extend this worker's leases, requeue the jobs of expired ones, and return their count."""
        return int(self._queue.run_script("renew", LEASE_SECONDS, *self._held_tokens.copy()))

    def is_queue_drained(self) -> bool:
        """Whether no job is queued or claimed, since a claim may belong to a crashed worker."""
        with self._queue.translate_errors() as redis:
            return not redis.exists(self._queue.keys.waiting, self._queue.keys.claims)

    def release_claims(self, crash_report: CrashReport = NO_CRASH) -> None:
        """Requeue this worker's jobs. Those of the claim in `crash_report` become suspect."""
        self._queue.run_script("release_claims", self._worker_name, *crash_report)
