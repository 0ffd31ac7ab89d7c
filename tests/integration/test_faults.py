"""Worker processes that are killed, frozen, signaled or made to crash."""

import signal
import time

import numpy as np
import pytest
import torch

from oddsift import Batch, JobFailedError
from oddsift.runtime import scoring
from oddsift_cli.processes import build_queue_command, start_process
from support import (
    QUEUE,
    assert_ended_once,
    assert_same_verdicts,
    expire_leases,
    read_metric,
    wait_until,
)

BLANK_IMAGE = np.zeros((28, 28), np.uint8)


def build_fault_batch(fault):
    """A job with one outlier, which makes a faulty worker inject `fault`."""
    return Batch(BLANK_IMAGE, sources=fault)


def test_killed_workers_jobs_finish_on_another_worker_within_15_s(
    client, start_worker, redis, digits
):
    # Several full claims of the smallest jobs.
    job_ids = client.submit_many(
        [build_fault_batch("hang@scoring"), *digits[:1500], *digits[:1500]]
    )
    killed_worker = start_worker(faulty=True)
    wait_until(lambda: client.status().started >= 2048)
    killed_worker.process.kill()
    killed_at = time.monotonic()

    new_worker = start_worker()  # The killed worker is still registered.
    wait_until(lambda: len(client.status().workers) == 2)
    wait_until(lambda: client.status().finished == len(job_ids), killed_at + 15 - time.monotonic())
    assert_ended_once(redis, map(client.result, job_ids))
    assert read_metric(new_worker.metrics_url, "oddsift_jobs_requeued_total")[0] >= 2048
    wait_until(lambda: [status.name for status in client.status().workers] == [new_worker.name])


def test_worker_frozen_past_its_lease_commits_nothing_twice(
    client, start_worker, redis, detector, clothes
):
    job_ids = client.submit_many([clothes, build_fault_batch("freeze@scored")])
    frozen_worker = start_worker(faulty=True)
    frozen_worker.wait_for_log("freeze at scored")
    other_worker = start_worker()
    expire_leases(redis)
    results = [client.result(job_id) for job_id in job_ids]
    assert_same_verdicts(results[0], detector.score(clothes))

    frozen_worker.process.send_signal(signal.SIGCONT)
    wait_until(
        lambda: read_metric(frozen_worker.metrics_url, "oddsift_jobs_total", outcome="superseded")[
            0
        ]
    )
    assert_ended_once(redis, results)
    image_counts = [
        read_metric(worker.metrics_url, "oddsift_images_scored_total")
        for worker in (frozen_worker, other_worker)
    ]
    assert list(map(sum, image_counts)) == [0, len(clothes) + 1]


def test_batch_slower_than_the_lease_is_scored_once(client, start_worker, redis):
    (job_id,) = client.submit_many([build_fault_batch("exceed-lease@scoring")])
    slow_worker = start_worker(faulty=True)
    slow_worker.wait_for_log("at scoring")
    other_worker = start_worker()
    assert_ended_once(redis, [client.result(job_id)])
    assert redis.hget(f"rq:job:{job_id}", "worker_name").decode() == slow_worker.name
    assert read_metric(other_worker.metrics_url, "oddsift_jobs_requeued_total") == [0]


@pytest.mark.parametrize("phase", ["claimed", "scoring", "scored", "committed"])
def test_sigterm_commits_the_jobs_in_flight_and_exits_0(client, start_worker, digits, phase):
    first_id, *_ = client.submit_many([build_fault_batch(f"sigterm@{phase}"), *[digits] * 30])
    assert start_worker(faulty=True).process.wait(10) == 0
    assert len(client.result(first_id, timeout=0)) == 1
    status = client.status()
    assert (status.started, status.queued + status.finished, status.workers) == (0, 31, [])
    assert status.queued > 0


def test_stop_and_restart_with_gpu_limits_lose_nothing(
    client, start_worker, redis, detector, digits, monkeypatch
):
    """With these limits, more claims are in flight than are being scored."""
    monkeypatch.setenv("USE_GPU_LIMITS", "1")
    jobs = [digits[start:] for start in range(60)]
    signal_job_id, *job_ids = client.submit_many([build_fault_batch("sigterm@scored"), *jobs])
    assert start_worker(faulty=True).process.wait(20) == 0
    status = client.status()
    assert status.started == 0
    assert 20 <= status.finished < 50
    assert start_worker("--burst", faulty=True).process.wait(20) == 0
    for job_id, images in zip(job_ids, jobs, strict=True):
        assert_same_verdicts(client.result(job_id), detector.score(images))
    assert_ended_once(redis, map(client.result, [signal_job_id, *job_ids]))


def test_sigterm_during_startup_exits_0(redis_server, client, tmp_path):
    python, *arguments = build_queue_command("worker", redis_server.url, QUEUE)
    with start_process([python, "-X", "importtime", *arguments], tmp_path / "worker.log") as worker:
        worker.wait_until_ready(lambda: " torch." in worker.log.read_text())
        worker.process.terminate()
        assert worker.process.wait(5) == 0


def test_second_signal_requeues_the_jobs(client, start_worker, redis, digits):
    hanging_batch = build_fault_batch("thread-sigterm@scoring hang@scoring")
    job_ids = client.submit_many([hanging_batch, *[digits] * 9])
    worker = start_worker(faulty=True)
    worker.wait_for_log("signal again")
    assert client.status().started > 0
    worker.process.terminate()
    assert worker.process.wait(10) == 128 + signal.SIGTERM
    assert redis.lrange("rq:queue:oddsift", 0, -1) == [job_id.encode() for job_id in job_ids]
    assert client.status().started == 0
    assert not redis.hexists(f"rq:job:{job_ids[0]}", "suspect")


def test_hung_worker_requeues_its_jobs_at_the_scoring_deadline(
    client, start_worker, drain_jobs, digits
):
    job_ids = client.submit_many([build_fault_batch("hang@scoring"), *[digits] * 9])
    worker = start_worker("--scoring-deadline", "1", faulty=True)
    assert worker.process.wait(10) == 1
    assert "passed the deadline of 1 s" in worker.log.read_text()
    assert (client.status().started, client.status().workers) == (0, [])
    drain_jobs()
    assert client.status().finished == len(job_ids)


def test_hang_that_holds_the_gil_still_terminates_the_worker(client, start_worker):
    client.submit_many([build_fault_batch("hang-with-gil@scoring")])
    worker = start_worker("--scoring-deadline", "1", faulty=True)
    assert worker.process.wait(12) == 1
    assert "faulty_worker.py" in worker.log.read_text()  # The traceback names the file.


def test_cuda_fault_requeues_the_jobs_and_exits_non_zero(client, start_worker, drain_jobs, digits):
    job_ids = client.submit_many([build_fault_batch("raise@scoring"), *[digits] * 9])
    worker = start_worker(faulty=True)
    assert worker.process.wait(10) == 1
    assert "illegal memory access" in worker.log.read_text()
    assert (client.status().started, client.status().queued) == (0, len(job_ids))
    drain_jobs()
    assert client.status().finished == len(job_ids)


@pytest.mark.parametrize(("fault", "cause"), [("kill", "stopped answering"), ("raise", "CUDA")])
def test_job_that_crashes_workers_fails_and_the_other_jobs_finish(
    client, start_worker, redis, clothes, fault, cause
):
    batches = [*clothes[:5], build_fault_batch(f"{fault}@scoring"), *clothes[5:10]]
    job_ids = client.submit_many(batches)
    claim_job_counts = []
    while (worker := start_worker("--burst", faulty=True)).process.wait(10):
        claim_job_counts.append(worker.log.read_text().split("among ")[1].split()[0])
        expire_leases(redis)
        assert len(claim_job_counts) < 9
    assert claim_job_counts == ["11", "1", "1", "1"]
    with pytest.raises(JobFailedError, match=f"crashed its worker 3 times.*{cause}"):
        client.result(job_ids.pop(5))
    assert_ended_once(redis, map(client.result, job_ids))


def test_running_out_of_gpu_memory_splits_the_batch(
    client, drain_jobs, detector, digits, monkeypatch
):
    expected, original_upload, max_rows = detector.score(digits), scoring.upload_array, 300

    def upload_with_memory_limit(rows, device):
        if len(rows) > max_rows:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return original_upload(rows, device)

    monkeypatch.setattr(scoring, "upload_array", upload_with_memory_limit)
    job_id = client.submit(digits)
    drain_jobs()
    assert_same_verdicts(client.result(job_id), expected)
    max_rows = 0
    with pytest.raises(torch.OutOfMemoryError):
        detector.score(digits)
