"""Checks that a new model is compatible with the queue's unfinished jobs."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from oddsift.errors import InputError, ModelError
from oddsift.queue.chunks import download_part
from oddsift.queue.codecs.chunks import parse_layout
from oddsift.queue.codecs.jobs import Content, find_mismatch
from oddsift.queue.connection import RedisQueue
from oddsift.schema.manifest import Manifest

_PAGE_SIZE = 512
_Job = tuple[bytes, bytes, Content]  # id, call and labels
_Mismatch = tuple[bytes, str]  # a job's id, and why the model would fail it


def check_backlog(queue: RedisQueue, new: Manifest, old: Manifest | None) -> None:
    """Raise ModelError if `new` would fail a job that `old` accepts.

    Without `old` to identify the valid jobs, raise only if `new` would fail every job.
    """
    mismatch = _find_new_mismatch(queue, new, old) if old else _find_total_mismatch(queue, new)
    if mismatch:
        job_id, cause = mismatch
        remedy = "Let the queue drain first" if old else "Publish the model that they are for"
        raise ModelError(
            f"model {new.version} doesn't fit the jobs that are waiting; "
            f"job {job_id.decode(errors='replace')!r} would fail: {cause}. "
            f"{remedy}, or pass --force to have such jobs fail"
        )


def _find_new_mismatch(queue: RedisQueue, new: Manifest, old: Manifest) -> _Mismatch | None:
    if new.can_replace(old):
        return None
    for job_id, call, labels in _scan_unfinished_jobs(queue):
        if (cause := find_mismatch(call, labels, new)) and not find_mismatch(call, labels, old):
            return job_id, cause
    return None


def _find_total_mismatch(queue: RedisQueue, new: Manifest) -> _Mismatch | None:
    mismatch = None
    for job_id, call, labels in _scan_unfinished_jobs(queue):
        if (cause := find_mismatch(call, labels, new)) is None:
            return None
        mismatch = job_id, cause
    return mismatch


def _scan_unfinished_jobs(queue: RedisQueue) -> Iterator[_Job]:
    """Page from the tail, so that concurrent claims at the head can't shift the offsets."""
    with queue.translate_errors() as redis:
        for offset in count(0, _PAGE_SIZE):
            job_ids = redis.lrange(queue.keys.waiting, -offset - _PAGE_SIZE, -offset - 1)
            if not job_ids:
                break
            yield from _read_jobs(queue, job_ids)
        # A started job is requeued if its worker crashes.
        started_entries = redis.zrange(queue.keys.started, 0, -1)
        yield from _read_jobs(queue, [entry.partition(b":")[0] for entry in started_entries])


def _read_jobs(queue: RedisQueue, job_ids: list[bytes]) -> Iterator[_Job]:
    with queue.redis.pipeline(transaction=False) as pipeline:
        for job_id in job_ids:
            pipeline.hmget(queue.keys.job_prefix.encode() + job_id, ["data", "labels", "chunks"])
        replies = pipeline.execute(raise_on_error=False)
    for job_id, reply in zip(job_ids, replies, strict=True):
        if isinstance(reply, list) and reply[0]:
            call, labels, layout_json = reply
            if layout_json:
                with suppress(InputError):  # The job has been scored since, or is corrupt.
                    size_bytes = parse_layout(layout_json).labels
                    labels = download_part(queue, job_id, "labels", size_bytes)
            yield job_id, call, labels or b""
