"""Periodic queue maintenance, which every worker runs.

It replaces RQ's maintenance, which would import and run the callbacks that jobs name.
"""

import logging

from redis.exceptions import RedisError
from rq import Queue, worker_registration
from rq.registry import ReadyJobRegistry

from oddsift.queue.connection import RedisQueue

log = logging.getLogger(__name__)


def trim_queue(queue: RedisQueue, outlier_cap: int | None = None) -> int:
    """Delete obsolete data. Return the count of unread outliers dropped since the last trim."""
    dropped_count = int(queue.run_script("trim", "" if outlier_cap is None else outlier_cap))
    if dropped_count:
        log.warning(
            "dropped %d unread outliers of queue %s, which has no consumer group: read them with "
            "Client.outliers, or raise %s",
            *(dropped_count, queue.name, "maxmemory" + " or --outlier-cap" * bool(outlier_cap)),
        )
    return dropped_count


def clean_rq_registries(queue: RedisQueue) -> None:
    with queue.translate_errors() as redis:
        worker_registration.clean_worker_registry(Queue(queue.name, connection=redis))
        for job_id, origin in redis.hgetall(queue.keys.for_limiter).items():
            registry = ReadyJobRegistry(origin.decode(errors="replace"), redis, serializer="json")
            if _enqueue_rate_limited_job(registry, job_id.decode(errors="replace")):
                redis.hdel(queue.keys.for_limiter, job_id)


def _enqueue_rate_limited_job(registry: ReadyJobRegistry, job_id: str) -> bool:
    """Return False to retry later. RQ uses WATCH, and with JSON it unpickles nothing."""
    try:
        registry.enqueue_jobs([job_id])
    except RedisError:
        raise
    except Exception:
        # A malformed hash can make RQ raise any exception, which must not crash every worker.
        log.exception("can't enqueue the dependent job %r", job_id)
        return True
    return job_id not in registry
