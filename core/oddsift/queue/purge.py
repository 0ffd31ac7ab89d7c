"""Deletes a queue's results and outliers on request, in steps that block Redis only briefly."""

from itertools import islice

import msgspec

from oddsift.queue.connection import RedisQueue

_IDS_PER_CALL = 1024


class PurgeCounts(msgspec.Struct):
    read_results: int
    acknowledged_outliers: int
    unread_results: int
    unread_outliers: int


def purge_queue(
    queue: RedisQueue, unread_results: bool = False, unread_outliers: bool = False
) -> PurgeCounts:
    """Never deletes unfinished jobs, or outliers that a consumer group has not acknowledged."""
    return PurgeCounts(
        read_results=_purge_data(queue, "read_results"),
        acknowledged_outliers=_purge_data(queue, "acknowledged_outliers"),
        unread_results=_purge_finished_jobs(queue) if unread_results else 0,
        unread_outliers=_purge_data(queue, "unread_outliers") if unread_outliers else 0,
    )


def _purge_data(queue: RedisQueue, kind: str) -> int:
    total_count, has_advanced = 0, True
    while has_advanced:
        deleted_count, has_advanced = queue.run_script("purge", kind)
        total_count += deleted_count
    return total_count


def _purge_finished_jobs(queue: RedisQueue) -> int:
    total_count = 0
    with queue.translate_errors() as redis:
        entries = redis.zscan_iter(queue.keys.finished, count=_IDS_PER_CALL)
        while job_ids := [job_id for job_id, _ in islice(entries, _IDS_PER_CALL)]:
            total_count += queue.run_script("purge", "unread_results", *job_ids)[0]
    return total_count
