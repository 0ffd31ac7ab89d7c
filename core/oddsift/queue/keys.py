"""Every Redis key that oddsift uses. RQ's keys come from its API, which honors RQ_KEY_PREFIX."""

import re
from dataclasses import dataclass

from redis import Redis
from rq import Queue, suspension, worker_registration
from rq.job import Job
from rq.results import Result

from oddsift.errors import InputError


@dataclass(frozen=True)
class Keys:
    """A name ending in `_prefix` is followed by a job id, a queue's name or a model version."""

    # RQ's keys
    all_queues: str
    waiting: str
    started: str
    finished: str
    failed: str
    workers: str
    all_workers: str
    suspended: str
    job_prefix: str
    dependents_suffix: str
    dependencies_prefix: str
    dependencies_suffix: str
    result_prefix: str
    queue_prefix: str
    deferred_prefix: str
    ready_prefix: str
    # oddsift's keys
    published: str
    models: str
    model_prefix: str
    enqueue_script: str
    leases: str
    claims: str
    for_limiter: str
    ledger: str
    promised: str
    freed_prefix: str
    outliers: str
    groups: str
    read_results: str
    flagged_records: str
    unflagged_records: str
    upload_prefix: str


def build_keys(name: str, redis: Redis) -> Keys:
    if not re.fullmatch(r"[A-Za-z0-9_.:-]{1,100}", name):
        raise InputError(f"the queue name {name!r} must be 1 to 100 letters, digits or _ . : -")
    queue = Queue(name, connection=redis)
    namespace = f"oddsift:{name}"
    dependencies_prefix, dependencies_suffix = Job("ID", redis).dependencies_key.rsplit("ID", 1)
    return Keys(
        all_queues=queue.redis_queues_keys,
        waiting=queue.key,
        started=queue.started_job_registry.key,
        finished=queue.finished_job_registry.key,
        failed=queue.failed_job_registry.key,
        workers=worker_registration.WORKERS_BY_QUEUE_KEY % name,
        all_workers=worker_registration.REDIS_WORKER_KEYS,
        suspended=suspension.WORKERS_SUSPENDED,
        job_prefix=Job.key_for(""),
        dependents_suffix=Job.dependents_key_for("").removeprefix(Job.key_for("")),
        dependencies_prefix=dependencies_prefix,
        dependencies_suffix=dependencies_suffix,
        result_prefix=Result.get_key(""),  # type: ignore[no-untyped-call]
        queue_prefix=queue.key.removesuffix(name),
        deferred_prefix=queue.deferred_job_registry.key.removesuffix(name),
        ready_prefix=queue.ready_job_registry.key.removesuffix(name),
        published=f"{namespace}:published",
        models=f"{namespace}:models",
        model_prefix=f"{namespace}:model:",
        enqueue_script=f"{namespace}:enqueue:1",
        leases=f"{namespace}:leases",
        claims=f"{namespace}:claims",
        for_limiter=f"{namespace}:for-limiter",
        ledger=f"{namespace}:ledger",
        promised="oddsift:promised",
        freed_prefix=f"{namespace}:freed:",
        outliers=f"{namespace}:outliers",
        groups=f"{namespace}:groups",
        read_results=f"{namespace}:read-results",
        flagged_records="oddsift:flagged-records",
        unflagged_records="oddsift:unflagged-records",
        upload_prefix=f"{namespace}:upload:",
    )
