"""Waits for jobs to end, and reads their results."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, repeat

import msgspec

from oddsift.errors import (
    JobFailedError,
    RedisUnavailableError,
    ResultTimeoutError,
    UnknownJobError,
)
from oddsift.queue.chunks import download_part
from oddsift.queue.codecs.jobs import parse_sources
from oddsift.queue.codecs.results import build_verdicts, decode_failure, decode_result
from oddsift.queue.connection import RedisQueue
from oddsift.queue.retry import compute_deadline, retry_on_disconnect, wait_for_entry
from oddsift.queue.status import read_status
from oddsift.schema.verdicts import Verdicts

log = logging.getLogger(__name__)

# Status polls back off, because many clients may be waiting on one backlog.
_INITIAL_POLL_SECONDS, _MAX_POLL_SECONDS = (2, 5), 15


class DefaultTimeout(float):
    """Unlike a caller's timeout, it restarts while a worker is scoring the awaited job.

    No fixed default suits every model: one job of photos can take many minutes on a CPU.
    """


def collect_ready_results(
    queue: RedisQueue, job_ids: Sequence[str], wait_seconds: float, redis_timeout: float | None
) -> list[Verdicts]:
    """Return the verdicts of the leading finished jobs, waiting `wait_seconds` for the first.

    A failed or unknown job raises only once it is first in `job_ids`, which preserves the order.
    """
    deadline, redis_deadline = compute_deadline(wait_seconds), compute_deadline(redis_timeout)
    read_results = partial(queue.run_script, "read_results", *job_ids)
    while True:
        replies = retry_on_disconnect(queue, read_results, redis_deadline)
        results = [
            _load_verdicts(queue, job_id, value, redis_deadline)
            for job_id, (status, _, value) in zip(job_ids, replies, strict=False)
            if status == b"finished"
        ]
        if results:
            return results
        job_id, (status, last_entry_id, value) = job_ids[0], replies[0]
        if not status:
            raise UnknownJobError(
                f"there is no job {job_id}: it was never submitted, or its result has "
                "expired, or been evicted or freed after it was read"
            )
        if status in (b"failed", b"stopped", b"canceled"):
            cause = decode_failure(value) if status == b"failed" else f"it was {status.decode()}"
            raise JobFailedError(job_id, cause)
        entry = wait_for_entry(queue, queue.keys.result_prefix + job_id, last_entry_id, deadline)
        if entry is None:
            return []
        if len(job_ids) == 1 and b"return_value" in entry:
            return [_load_verdicts(queue, job_id, entry[b"return_value"], redis_deadline)]


def collect_results(
    queue: RedisQueue, job_ids: Sequence[str], timeout: float | None
) -> list[Verdicts]:
    """As `collect_ready_results`, but log what blocks the first job, and raise at `timeout`."""
    deadline = compute_deadline(timeout)
    logged_blockers: list[str] = []
    for interval in chain(_INITIAL_POLL_SECONDS, repeat(_MAX_POLL_SECONDS)):
        remaining = deadline - time.monotonic()
        if results := collect_ready_results(queue, job_ids, min(interval, remaining), remaining):
            return results
        status = retry_on_disconnect(queue, partial(read_status, queue), deadline)
        blockers = status.list_blockers()
        if time.monotonic() >= deadline:
            if blockers or not isinstance(timeout, DefaultTimeout) or _is_queued(queue, job_ids[0]):
                break
            deadline = compute_deadline(timeout)
        if blockers and blockers != logged_blockers:
            log.warning("the jobs of queue %s wait, because %s", queue.name, "; ".join(blockers))
        logged_blockers = blockers
    causes = blockers or [
        f"{status.queued} jobs wait for {len(status.workers)} workers, which are scoring "
        f"{status.started}: wait again, or pass a larger timeout or None"
    ]
    raise ResultTimeoutError(
        f"job {job_ids[0]} has no result after {timeout:g} s, and stays queued; {'; '.join(causes)}"
    )


def mark_result_read(queue: RedisQueue, job_id: str) -> None:
    """Call only after the verdicts arrive: if their reply is lost, they must stay readable."""
    # Best effort: the caller has its verdicts, and an unmarked result expires with its TTL.
    with suppress(RedisUnavailableError):
        queue.run_script("mark_read", job_id)


def _is_queued(queue: RedisQueue, job_id: str) -> bool:
    """Return whether the job is still waiting for a worker, or for a job that it depends on."""
    ((status, *_),) = retry_on_disconnect(queue, partial(queue.run_script, "read_results", job_id))
    return status not in (b"started", b"finished")


def _load_verdicts(queue: RedisQueue, job_id: str, value: bytes, deadline: float) -> Verdicts:
    try:
        result = decode_result(value)
        if size_bytes := result.chunked_sources_bytes:
            download = partial(download_part, queue, job_id.encode(), "sources", size_bytes)
            result.sources = parse_sources(retry_on_disconnect(queue, download, deadline))
    except (ValueError, msgspec.DecodeError) as error:
        raise JobFailedError(job_id, f"its result can't be read as verdicts: {error}") from error
    return build_verdicts(result, job_id)
