"""Validates batches against the published model, and enqueues them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

import msgspec

from oddsift import defaults
from oddsift.errors import InputError, OddsiftError, OverloadedError
from oddsift.queue.chunks import MAX_SUBMIT_CALL_BYTES, upload_job
from oddsift.queue.codecs.jobs import EncodedJob, EnqueueOptions, encode_job
from oddsift.queue.connection import Argument, RedisQueue
from oddsift.queue.models import fetch_manifest, get_published_version
from oddsift.queue.retry import compute_deadline, retry_on_disconnect, retry_on_overload
from oddsift.schema.batch import Batch, Images
from oddsift.schema.manifest import Manifest

# Redis blocks while a script runs, so this limits a call to a few milliseconds.
_MAX_JOBS_PER_CALL = 512


class Submitter:
    def __init__(self, queue: RedisQueue, allow_volatile_redis: bool = False) -> None:
        self._queue, self._allow_volatile_redis = queue, allow_volatile_redis
        self._cached_model: tuple[str, Manifest] | None = None

    def encode_batches(
        self, batches: Iterable[Batch | Images], timeout: float | None
    ) -> Iterator[EncodedJob]:
        manifest = retry_on_disconnect(self._queue, self.get_manifest, compute_deadline(timeout))
        for batch in batches:
            yield encode_job(batch if isinstance(batch, Batch) else Batch(batch), manifest)

    def enqueue_jobs(
        self,
        jobs: Sequence[EncodedJob],
        timeout: float | None,
        wait_for_capacity: bool = True,
        result_ttl: int | None = None,
    ) -> list[str]:
        """Enqueue in order, waiting up to `timeout` each time that Redis is full or unavailable."""
        options = msgspec.json.encode(EnqueueOptions(self._allow_volatile_redis, result_ttl))
        sent_count, max_jobs = 0, _MAX_JOBS_PER_CALL
        try:
            while sent_count < len(jobs):
                call_jobs = _select_call_jobs(jobs[sent_count : sent_count + max_jobs])
                send = partial(self._send_jobs, call_jobs, options, timeout)
                overload_timeout = timeout if wait_for_capacity and len(call_jobs) == 1 else 0
                try:
                    retry_on_overload(send, overload_timeout)
                except OverloadedError:
                    if len(call_jobs) == 1:
                        raise
                    max_jobs = 1  # A smaller call may still fit the memory budget.
                else:
                    sent_count += len(call_jobs)
                    max_jobs = min(2 * max_jobs, _MAX_JOBS_PER_CALL)
        except OddsiftError as error:
            error.accepted = tuple(job.id for job in jobs[:sent_count])
            raise
        return [job.id for job in jobs]

    def _send_jobs(self, jobs: Sequence[EncodedJob], options: bytes, timeout: float | None) -> None:
        def run_script(script: str, *arguments: Argument) -> Any:
            call = partial(self._queue.run_script, script, *arguments)
            return retry_on_disconnect(self._queue, call, compute_deadline(timeout))

        first = jobs[0]
        if first.chunks:
            # The digest in the key lets only producers of the same content share an upload.
            upload_key = f"{self._queue.keys.upload_prefix}{first.id}:{first.digest}"
            upload_job(run_script, upload_key, (options, first.id, first.content[0]), first.chunks)
        else:
            parts = (part for job in jobs for part in (job.id, *job.content))
            run_script("enqueue", options, *parts)

    def get_manifest(self) -> Manifest | None:
        """Return the published model's manifest, which is cached by version."""
        if (version := get_published_version(self._queue)) is None:
            return None
        cached_model = self._cached_model
        if cached_model is None or cached_model[0] != version:
            cached_model = self._cached_model = (version, fetch_manifest(self._queue, version))
        return cached_model[1]


def reject_single_batch(batches: object) -> None:
    """Iterating over one batch's array would silently make a job of each row."""
    if isinstance(batches, Batch | Mapping) or getattr(batches, "ndim", 3) < 3:
        raise InputError("expected several batches and got one: wrap it in a list")


def validate_result_ttl(result_ttl: float | None) -> int | None:
    if result_ttl is None:
        return None
    if not (isinstance(result_ttl, Real) and 1 <= result_ttl <= defaults.MAX_RESULT_TTL_SECONDS):
        raise InputError(
            f"result_ttl must be 1 to {defaults.MAX_RESULT_TTL_SECONDS:,} seconds, or None for the "
            f"worker's setting, not {result_ttl!r}"
        )
    return math.ceil(result_ttl)


def _select_call_jobs(jobs: Sequence[EncodedJob]) -> Sequence[EncodedJob]:
    """Return the leading `jobs` that fit one script call. A chunked job is sent alone."""
    size_bytes = 0
    for job_count, job in enumerate(jobs, 1):
        if job.chunks:
            return jobs[: max(job_count - 1, 1)]
        size_bytes += sum(map(len, job.content))
        if size_bytes >= MAX_SUBMIT_CALL_BYTES:
            return jobs[:job_count]
    return jobs
