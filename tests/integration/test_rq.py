"""RQ's own tools and API, on oddsift's jobs and workers."""

import subprocess
import sys
import time
from datetime import UTC, datetime

import numpy as np
import pytest
from rq import Queue, Worker
from rq.command import send_shutdown_command
from rq.job import Job

from oddsift import JobFailedError
from oddsift_cli.processes import start_process
from support import QUEUE, assert_ended_once, expire_leases, wait_until


@pytest.fixture
def run_rq(redis_server):
    def run_command(*arguments):
        command = [sys.executable, "-m", "rq.cli", *arguments, "--url", redis_server.url]
        return subprocess.check_output(command, text=True, stderr=subprocess.STDOUT)

    return run_command


@pytest.fixture
def rq_queue(redis):
    return Queue(QUEUE, connection=redis, serializer="json")


def submit_failing_job(client, redis, digits):
    job_id = client.submit(digits[0])
    redis.hset(f"rq:job:{job_id}", "labels", "[12]")
    return job_id


def describe_job(job, started_at):
    result, queue = job.latest_result(), Queue(job.origin, connection=job.connection)
    times = [job.created_at, job.enqueued_at, job.started_at, job.ended_at, job.last_heartbeat]
    return {
        "status": job.get_status(),
        "times are in order": times == sorted(times),
        "times are within the test": started_at <= times[0] and times[-1] <= datetime.now(UTC),
        "results": [entry.type for entry in job.results()],
        "value": type(job.return_value()),
        "cause": type(result.exc_string),
        "worker": job.worker_name == result.worker_name != "",
        "execution": bool(result.execution_id)
        and result.execution_started_at <= result.execution_ended_at,
        "executions left": job.get_executions(),
        "started": job in queue.started_job_registry,
        "finished": job in queue.finished_job_registry,
        "failed": job in queue.failed_job_registry,
        "expires": job.connection.ttl(job.key) > 0,
        "call": (type(job.func_name), job.args == [], type(job.kwargs), type(job.description)),
    }


def test_jobs_look_like_those_of_a_simple_worker_to_the_rq_api(
    client, start_worker, redis_server, redis, digits, tmp_path
):
    started_at = datetime.now(UTC)
    stock_queue = Queue("stock", connection=redis, serializer="json")
    stock_ids = [
        stock_queue.enqueue("builtins.dict", a=1).id,
        stock_queue.enqueue("builtins.len").id,
    ]
    command = [sys.executable, "-m", "rq.cli", "worker", "stock", "--url", redis_server.url]
    command += ["--serializer", "json", "-w", "rq.worker.SimpleWorker"]
    # Not `--burst`: RQ's worker sometimes takes a minute to exit.
    with start_process(command, tmp_path / "rq.log") as stock_worker:
        stock_worker.wait_until_ready(lambda: stock_queue.failed_job_registry.count)
    failing_id = submit_failing_job(client, redis, digits)
    valid_id = client.submit(np.zeros(784), sources="blank")
    start_worker()
    verdicts = client.result(valid_id)

    jobs = Job.fetch_many([valid_id, failing_id], redis, "json")
    expected = [describe_job(job, started_at) for job in Job.fetch_many(stock_ids, redis, "json")]
    assert [describe_job(job, started_at) for job in jobs] == expected
    value = jobs[0].return_value()
    assert (value["outliers"], value["sources"], value["model"]) == ([0], ["blank"], verdicts.model)
    assert "unknown label 12" in jobs[1].latest_result().exc_string


def test_rq_info_shows_each_job_state(
    client, claim_manager, start_worker, redis, run_rq, rq_queue, model, digits
):
    job_ids = client.submit_many([np.concatenate([digits] * 2)] * 3)
    assert rq_queue.job_ids == job_ids
    assert rq_queue.jobs[0].func_name == "oddsift.score"
    assert "queue oddsift 3, 0 executing, 0 finished, 0 failed" in run_rq("info", "--raw")

    claim_manager.claim_jobs(model.manifest.version)
    assert "queue oddsift 1, 2 executing, 0 finished, 0 failed" in run_rq("info", "--raw")
    assert set(rq_queue.started_job_registry.get_job_ids()) == set(job_ids[:2])
    assert Job.fetch(job_ids[0], redis).is_started
    claim_manager.release_claims()

    submit_failing_job(client, redis, digits)
    worker = start_worker()
    wait_until(lambda: client.status().failed and client.status().workers[0].state == "idle")
    time.sleep(1.1)
    output = run_rq("info", "--raw")
    assert "queue oddsift 0, 0 executing, 3 finished, 1 failed" in output
    assert f"{worker.process.pid}) idle oddsift. jobs: 3 finished, 1 failed" in output
    (rq_worker,) = Worker.all(queue=rq_queue)
    assert (rq_worker.name, rq_worker.queue_names()) == (worker.name, [QUEUE])
    assert rq_worker.total_working_time > 0
    assert 0 < redis.ttl(rq_worker.key) <= 10


def test_rq_suspend_resume_and_shutdown_control_the_worker(client, worker, redis, run_rq, digits):
    run_rq("suspend")
    job_id = client.submit(digits[0])
    wait_until(lambda: Worker.all(redis)[0].get_state() == "suspended")
    assert client.status().queued == 1
    run_rq("resume")
    assert len(client.result(job_id)) == 1
    send_shutdown_command(redis, worker.name)
    assert worker.process.wait(5) == 0
    assert Worker.all(redis) == []


def test_rq_requeue_retries_a_failed_job(client, start_worker, redis, run_rq, digits):
    job_id = submit_failing_job(client, redis, digits)
    start_worker()
    with pytest.raises(JobFailedError):
        client.result(job_id)
    redis.hset(f"rq:job:{job_id}", "labels", "[2]")
    run_rq("requeue", "--queue", QUEUE, job_id)
    assert client.result(job_id).label.tolist() == [2]


def test_rq_empty_deletes_the_job_hashes(client, redis, run_rq, digits):
    client.submit_many([digits] * 3)
    run_rq("empty", QUEUE)
    assert redis.keys("rq:job:*") == []


def test_rq_info_does_not_modify_a_crashed_workers_jobs(
    client, claim_manager, drain_jobs, redis, run_rq, detector, clothes
):
    job_id = client.submit(clothes)
    redis.hset(f"rq:job:{job_id}", "meta", '{"user_field": 1}')
    claim_manager.claim_jobs(detector.version)
    expire_leases(redis)
    original_fields = redis.hgetall(f"rq:job:{job_id}")
    assert "1 executing, 0 finished, 0 failed" in run_rq("info", "--raw")
    assert redis.hgetall(f"rq:job:{job_id}") == original_fields
    claim_manager.release_claims()
    drain_jobs()
    assert_ended_once(redis, [client.result(job_id)])
