"""Other programs' RQ jobs whose `depends_on` names an oddsift job."""

import pytest
from rq import Queue, SimpleWorker
from rq.job import Dependency
from rq.rate_limit import RateLimit

from oddsift_worker.maintenance import clean_rq_registries


@pytest.fixture
def foreign_queue(redis):
    """A queue of pickled jobs."""
    return Queue("foreign", connection=redis)


def test_pickled_dependent_is_enqueued_intact_if_the_worker_crashes_after_the_commit(
    client, start_worker, foreign_queue, redis, digits
):
    parent_id = client.submit(digits[0], sources="kill@committed")
    dependent = foreign_queue.enqueue(
        "builtins.len", {1, 2}, depends_on=parent_id, meta={"kept": {3}}
    )
    assert start_worker(faulty=True).process.wait(10) == -9
    assert start_worker("--burst").process.wait(10) == 0
    assert (foreign_queue.job_ids, foreign_queue.deferred_job_registry.count) == ([dependent.id], 0)

    SimpleWorker([foreign_queue], connection=redis).execute_job(dependent, foreign_queue)
    dependent.refresh()
    assert (dependent.return_value(), dependent.meta) == (2, {"kept": {3}})


def test_dependent_with_several_parents_is_enqueued_once_after_the_last(
    client, drain_jobs, redis, foreign_queue, digits
):
    dependent = foreign_queue.enqueue("os.getpid", depends_on=client.submit_many(digits[:3]))
    other_queue = Queue("other", connection=redis)
    foreign_parent = other_queue.enqueue("os.getpid")
    mixed_dependent = foreign_queue.enqueue(
        "os.getpid", depends_on=[client.submit(digits[0]), foreign_parent]
    )
    drain_jobs()
    assert foreign_queue.job_ids == [dependent.id]
    SimpleWorker([other_queue], connection=redis).execute_job(foreign_parent, other_queue)
    assert foreign_queue.job_ids == [dependent.id, mixed_dependent.id]


def test_rq_dependency_options_are_honored(client, drain_jobs, redis, foreign_queue, digits):
    valid_id, failing_id = client.submit_many(digits[:2])
    redis.hset(f"rq:job:{failing_id}", "labels", "[12]")
    queued_job = foreign_queue.enqueue("os.getpid")
    front_job = foreign_queue.enqueue(
        "os.getpid", depends_on=Dependency(valid_id, enqueue_at_front=True)
    )
    allow_failure_job = foreign_queue.enqueue(
        "os.getpid", depends_on=Dependency(failing_id, allow_failure=True)
    )
    deferred_job = foreign_queue.enqueue("os.getpid", depends_on=failing_id)
    foreign_queue.enqueue("os.getpid", depends_on=valid_id).cancel()
    redis.set(foreign_queue.enqueue("os.getpid", depends_on=valid_id).key, "not a hash")
    drain_jobs()
    assert foreign_queue.job_ids == [front_job.id, queued_job.id, allow_failure_job.id]
    assert deferred_job.is_deferred


def test_rate_limited_dependents_pass_through_the_rq_limiter(
    client, drain_jobs, queue, redis, foreign_queue, digits
):
    parent_id, limit = client.submit(digits[0]), RateLimit("scanner", concurrency=1)
    jobs = [
        foreign_queue.enqueue("os.getpid", depends_on=parent_id, rate_limit=limit) for _ in range(2)
    ]
    drain_jobs()
    for _ in range(2):
        clean_rq_registries(queue)
    assert sorted(job.get_status().value for job in jobs) == ["queued", "rate_limited"]
    assert foreign_queue.count == 1
    assert not redis.exists(queue.keys.for_limiter)


def test_result_with_a_dependent_is_not_freed(client, drain_jobs, queue, foreign_queue, digits):
    parent_id = client.submit(digits[0])
    foreign_queue.enqueue("os.getpid", depends_on=parent_id)
    drain_jobs()
    queue.run_script("free_results", parent_id, 0)
    assert len(client.result(parent_id)) == 1
