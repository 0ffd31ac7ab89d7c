"""Worker processes in normal operation. test_faults.py covers failures."""

import sys
import time

import numpy as np
import pytest

from oddsift import Client, JobFailedError
from oddsift.queue.models import publish_model
from support import expire_leases, read_metric, run_oddsift, wait_until


def test_worker_without_a_model_waits_and_claims_nothing(
    redis_server, queue, start_worker, model, digits
):
    client = Client(redis_server.url)
    valid_id, wrong_shape_id = client.submit(digits[0], 7), client.submit(digits[:2, 1:])
    worker = start_worker()
    worker.wait_for_log("waiting for a model")
    time.sleep(0.6)
    assert (client.status().queued, client.status().started) == (2, 0)

    publish_model(queue, model)
    assert client.result(valid_id).label.tolist() == [7]
    with pytest.raises(JobFailedError, match="wrong shape"):
        client.result(wrong_shape_id)
    assert f"serving model {model.manifest.version} on cpu" in worker.log.read_text()


def test_many_jobs_share_a_claim_and_the_model_loads_once(client, start_worker, digits):
    job_ids = client.submit_many(digits[:2000])
    worker = start_worker()
    client.result(job_ids[-1])
    wait_until(lambda: read_metric(worker.metrics_url, "oddsift_batch_size_images_sum") == [2000])
    assert read_metric(worker.metrics_url, "oddsift_batch_size_images_count") == [2]
    assert worker.log.read_text().count("serving model") == 1


def test_burst_drains_the_queue_and_exits(redis_server, queue, model, digits):
    assert (
        "no model" in run_oddsift("worker", "--burst", "--redis", redis_server.url, status=1).stderr
    )
    publish_model(queue, model)
    client = Client(redis_server.url)
    client.submit_many(digits[:5])
    run_oddsift("worker", "--burst", "--redis", redis_server.url)
    assert (client.status().finished, client.status().workers) == (5, [])


def test_burst_waits_for_the_jobs_of_a_crashed_worker(
    client, claim_manager, start_worker, redis, detector, digits
):
    job_id = client.submit(digits[0])
    claim_manager.claim_jobs(detector.version)
    worker = start_worker("--burst")
    time.sleep(1)
    expire_leases(redis)
    assert worker.process.wait(5) == 0
    assert len(client.result(job_id, timeout=0)) == 1


def test_unavailable_device_fails_at_startup(redis_server):
    process = run_oddsift("worker", "--device", "cuda:99", "--redis", redis_server.url, status=1)
    assert "cuda:99 is not available" in process.stderr


def test_idle_worker_survives_its_socket_timeout_and_stops_promptly(
    redis_server, client, start_worker, digits
):
    worker = start_worker(url=f"{redis_server.url}?socket_timeout=1")
    time.sleep(5.5)  # Also exceeds redis-py's default timeout.
    assert len(client.result(client.submit(digits[0]), timeout=2)) == 1
    worker.process.terminate()
    assert worker.process.wait(2) == 0
    assert "trying again" not in worker.log.read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="the memory metric reads /proc")
def test_memory_stays_flat_over_varying_batch_sizes(client, worker, digits):
    rng = np.random.default_rng(0)

    def measure_rss_mib_after(job_count):
        row_counts = rng.integers(1, 4000, job_count)
        for _ in client.stream(
            digits[rng.integers(len(digits), size=row_count)] for row_count in row_counts
        ):
            pass
        return read_metric(worker.metrics_url, "process_resident_memory_bytes")[0] / 2**20

    baseline_mib = measure_rss_mib_after(100)
    # These jobs are 600 MiB, or 170 MiB compressed.
    assert measure_rss_mib_after(400) < baseline_mib + 50
