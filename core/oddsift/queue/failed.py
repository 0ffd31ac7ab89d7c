"""Failed jobs: listing, retrying and dropping them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import msgspec

from oddsift.queue.codecs.results import decode_failure
from oddsift.queue.connection import RedisQueue
from oddsift.queue.retry import retry_on_overload

_PAGE_SIZE = 256
_OVERLOAD_TIMEOUT_SECONDS = 30


class Failure(msgspec.Struct):
    job_id: str
    failed_at: str
    can_retry: bool  # Whether its content is still in Redis.
    cause: str


def list_failed_ids(queue: RedisQueue) -> list[bytes]:
    with queue.translate_errors() as redis:
        return list(redis.zrange(queue.keys.failed, 0, -1))


def read_failures(queue: RedisQueue, job_ids: Sequence[bytes]) -> list[Failure]:
    """Return the failed jobs among `job_ids`, oldest first."""
    replies = _run_paged_script(queue, "read_failures", job_ids)
    failures = [
        Failure(
            job_id.decode(errors="replace"),
            failed_at.decode(errors="replace"),
            bool(has_content),
            decode_failure(cause),
        )
        for job_id, failed_at, has_content, cause in replies
    ]
    return sorted(failures, key=lambda failure: failure.failed_at)


def retry_failed_jobs(queue: RedisQueue, job_ids: Sequence[bytes]) -> Iterator[bytes]:
    """Requeue the retryable jobs and yield their ids. Like a submit, this waits for capacity."""
    start = 0
    while start < len(job_ids):
        retry = partial(queue.run_script, "retry_failed", *job_ids[start : start + _PAGE_SIZE])
        processed_count, queued_ids = retry_on_overload(retry, _OVERLOAD_TIMEOUT_SECONDS)
        start += processed_count
        yield from queued_ids


def drop_failed_jobs(queue: RedisQueue, job_ids: Sequence[bytes]) -> Iterator[bytes]:
    """Delete the failed jobs among `job_ids`, and yield their ids."""
    return _run_paged_script(queue, "drop_failed", job_ids)


def _run_paged_script(queue: RedisQueue, script: str, job_ids: Sequence[bytes]) -> Iterator[Any]:
    for start in range(0, len(job_ids), _PAGE_SIZE):
        yield from queue.run_script(script, *job_ids[start : start + _PAGE_SIZE])
