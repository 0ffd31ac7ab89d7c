"""A read-only snapshot of a queue. RQ's count methods are avoided, as they write to Redis."""

from datetime import datetime

import msgspec

from oddsift.queue.codecs.protocol import parse_field_pairs
from oddsift.queue.connection import RedisQueue
from oddsift.queue.server import check_server, find_durability_risks

_LAG_WARNING_SECONDS = 60


class WorkerStatus(msgspec.Struct):
    """Fields of RQ's worker hash, and those that oddsift's workers add to it."""

    name: str
    hostname: str = ""
    pid: int = 0
    state: str = ""
    successful_job_count: int = 0
    failed_job_count: int = 0
    device: str = ""
    model: str = ""
    metrics_url: str = ""


class GroupStatus(msgspec.Struct):
    """A consumer group of the outlier stream."""

    name: str
    unread: int  # An upper bound, if Redis does not report the group's lag.
    unacknowledged: int
    seconds_behind: int  # The age of its oldest unread or unacknowledged outlier.
    missed: int  # Outliers that were deleted before its first read.


class MemoryStatus(msgspec.Struct):
    """In bytes. The parts are estimates, and add up to `total`."""

    budget: int
    total: int
    queued: int
    reserved: int  # For the results and outliers that the queued jobs may produce.
    results: int
    failed: int
    outliers: int
    models: int
    other: int  # All other data in Redis, if `maxmemory` is set.


class QueueStatus(msgspec.Struct):
    queue: str
    redis: str
    model: str | None
    suspended: bool
    queued: int
    longest_wait: float  # In seconds, of the job at the head of the queue.
    started: int
    finished: int
    failed: int
    images_scored: int  # Since the queue was created.
    images_flagged: int
    outliers: int  # The length of the outlier stream.
    outliers_dropped: int  # Dropped while the stream had no consumer group.
    memory: MemoryStatus
    evictable_bytes: int  # The part of `memory.total` that has been read, and can be evicted.
    groups: list[GroupStatus]
    workers: list[WorkerStatus]
    durability_risks: list[str]  # The ways in which this Redis could lose an accepted job.

    def list_blockers(self) -> list[str]:
        """Return each condition that blocks scoring, with its remedy."""
        checks = {
            "no model is published: run `oddsift publish DIR`": self.model is None,
            "no worker is running: start `oddsift worker`": not self.workers,
            "workers are suspended: run `rq resume`": self.suspended,
        }
        return [message for message, is_blocking in checks.items() if is_blocking]

    def list_lag_warnings(self) -> list[str]:
        """Return a warning, with its remedy, for each consumer group that retains old outliers."""
        return [
            f"the consumer group {group.name!r} lags by {group.seconds_behind:,} s, and Redis "
            "keeps every outlier since: start its reader, or remove it with `oddsift drop-group`"
            for group in self.groups
            if group.seconds_behind > _LAG_WARNING_SECONDS
        ]


def read_status(queue: RedisQueue) -> QueueStatus:
    info = check_server(queue)
    counts, groups, workers, enqueued_at, server_time = queue.run_script("read_status")
    fields = {
        "queue": queue.name,
        "redis": queue.address,
        "longest_wait": compute_wait_seconds(enqueued_at, float(server_time)) or 0.0,
        "groups": [GroupStatus(_decode_text(name), *values) for name, *values in groups],
        "workers": [_parse_worker(*pair) for pair in sorted(workers)],
        "durability_risks": find_durability_risks(queue, info),
    }
    return msgspec.convert(msgspec.json.decode(counts) | fields, QueueStatus, from_attributes=True)


def compute_wait_seconds(enqueued_at: bytes, until: float) -> float | None:
    """Return None if `enqueued_at` is not a timestamp, as in a job that another program wrote."""
    try:
        return max(until - datetime.fromisoformat(enqueued_at.decode()).timestamp(), 0.0)
    except ValueError:
        return None


def _parse_worker(key: bytes, pairs: list[bytes]) -> WorkerStatus:
    fields = {field: _decode_text(value) for field, value in parse_field_pairs(pairs).items()}
    name = _decode_text(key).rpartition(":")[2]
    return msgspec.convert({**fields, "name": name}, WorkerStatus, strict=False)


def _decode_text(value: bytes) -> str:
    return value.decode(errors="replace")
