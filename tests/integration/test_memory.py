"""The memory budget."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rq import Queue

from oddsift import Batch, Client, InputError, OverloadedError
from oddsift.queue.failed import list_failed_ids, retry_failed_jobs
from oddsift.queue.outliers import drop_group
from oddsift_worker.maintenance import trim_queue
from queue_support import BLANK_IMAGES
from support import QUEUE, wait_until

MIB = 1 << 20
DEFAULT_STREAM_SETTINGS = ("--stream-node-max-bytes", "4096")


@pytest.fixture
def redis_settings():
    return ("--maxmemory", "48mb")


def get_used_bytes(redis):
    return redis.info("memory")["used_memory"]


def fill_queue(client, batch):
    """Submit `batch` until the budget is full, and return the OverloadedError."""
    accepted_ids = []
    for _ in range(1000):
        try:
            accepted_ids += client.submit_many([batch] * 10, timeout=0)
        except OverloadedError as error:
            error.accepted = (*accepted_ids, *error.accepted)
            return error
    pytest.fail("10,000 submits raised no OverloadedError")


@pytest.mark.parametrize(
    "redis_settings", [("--maxmemory", "48mb"), ("--maxmemory", "48mb", *DEFAULT_STREAM_SETTINGS)]
)
@pytest.mark.parametrize(
    "batch",
    [
        Batch(BLANK_IMAGES),
        Batch(BLANK_IMAGES[:1]),
        Batch(BLANK_IMAGES.astype(np.float32)),
        Batch(BLANK_IMAGES, sources=["x" * 2000] * len(BLANK_IMAGES)),
    ],
    ids=["many", "one", "floats", "long sources"],
)
def test_jobs_that_are_all_outliers_stay_within_the_budget(client, drain_jobs, redis, batch):
    error = fill_queue(client, batch)
    assert "start or add workers" in str(error)
    assert len(error.accepted) == client.status().queued
    drain_jobs()
    status = client.status()
    assert status.outliers == len(error.accepted) * len(batch.images)
    assert status.memory.budget / 3 < get_used_bytes(redis) < status.memory.budget
    assert (status.memory.queued, status.memory.reserved) == (0, 0)
    assert status.memory.outliers > status.outliers * batch.images[0].nbytes
    assert status.memory.other < 4 * MIB


def test_submit_waits_for_capacity(client, drain_jobs, digits, caplog):
    fill_queue(client, digits)
    started_at = time.monotonic()
    with pytest.raises(OverloadedError, match=r"budget of 38\.4 MiB.* MiB of queued jobs"):
        client.submit(digits, timeout=1.6)
    assert time.monotonic() - started_at >= 1.6
    assert "is full" in caplog.text
    with ThreadPoolExecutor() as pool:
        future = pool.submit(client.submit, digits)
        drain_jobs()
        assert future.result()


def test_resent_job_is_accepted_by_a_full_queue(client, digits):
    client.submit(digits, job_id="form-1")
    fill_queue(client, digits)
    assert client.submit(digits, job_id="form-1", timeout=0) == "form-1"


def test_job_larger_than_the_budget_is_rejected_without_future(client):
    with pytest.raises(InputError, match=r"whole memory budget is 38\.4 MiB"):
        client.submit(np.tile(BLANK_IMAGES, (70, 1)), timeout=None)


def test_overload_reports_unread_results_and_freeing_them_restores_capacity(
    client, queue, drain_jobs, redis, digits
):
    large_batch = Batch(digits[:20], sources=["x" * 20_000] * 20)
    while fill_queue(client, large_batch).accepted:
        drain_jobs()
    assert "--result-ttl" in str(fill_queue(client, large_batch))
    assert client.status().memory.results > 15 * MIB
    job_ids = redis.zrange(queue.keys.finished, 0, -1)
    queue.run_script("free_results", *(part for job_id in job_ids for part in (job_id, 0)))
    assert client.status().memory.results == 0
    client.submit_many([large_batch], timeout=0)


def test_expired_results_are_removed_from_the_ledger(client, start_worker, queue, redis, digits):
    start_worker("--result-ttl", "1")
    client.result(client.submit(digits))
    assert client.status().memory.results > 0
    wait_until(lambda: not any(b"results" in name for name in redis.hkeys(queue.keys.ledger)))
    assert client.status().memory.results == 0


def test_lagging_group_applies_backpressure_and_loses_no_outliers(client, queue, drain_jobs, redis):
    redis.xgroup_create(queue.keys.outliers, "lagging", "0", mkstream=True)
    outlier_count = 0
    while accepted_ids := fill_queue(client, BLANK_IMAGES).accepted:
        outlier_count += len(accepted_ids) * len(BLANK_IMAGES)
        drain_jobs()
        trim_queue(queue, 100)
    assert "consumer group lags" in str(fill_queue(client, BLANK_IMAGES))
    assert client.status().outliers == client.status().groups[0].unread == outlier_count

    drop_group(queue, "lagging")
    assert trim_queue(queue) == 0
    client.submit(BLANK_IMAGES, timeout=0)
    assert 0 < trim_queue(queue) == outlier_count - client.status().outliers < outlier_count / 10


def test_retrying_failed_jobs_stays_within_the_budget(
    client, queue, drain_jobs, redis, monkeypatch
):
    monkeypatch.setattr("oddsift.queue.failed._OVERLOAD_TIMEOUT_SECONDS", 0)
    for _ in range(60):
        redis.hset(f"rq:job:{client.submit(BLANK_IMAGES)}", "timeout", "abc")
        drain_jobs()
    with pytest.raises(OverloadedError):
        list(retry_failed_jobs(queue, list_failed_ids(queue)))
    status = client.status()
    assert 20 < status.queued == 60 - status.failed < 60
    assert status.memory.total < status.memory.budget * 1.01


def test_emptying_the_queue_with_rq_frees_the_budget(client, redis, digits):
    accepted_ids = fill_queue(client, digits).accepted
    Queue(QUEUE, connection=redis).empty()
    assert len(fill_queue(client, digits).accepted) == pytest.approx(len(accepted_ids), abs=1)


def test_queues_on_one_redis_share_its_budget(redis_server, client, redis):
    fill_queue(Client(redis_server.url, "other"), BLANK_IMAGES)
    assert fill_queue(client, BLANK_IMAGES).accepted == ()
    Queue("other", connection=redis).empty()
    assert fill_queue(client, BLANK_IMAGES).accepted


def test_other_data_counts_only_under_a_maxmemory(client, redis):
    redis.setrange("unrelated", 27 * MIB, "x")
    assert re.search(
        r"holds [\d.]+ MiB of other data.* remove some", str(fill_queue(client, BLANK_IMAGES))
    )
    redis.config_set("maxmemory", 0)
    memory = client.status().memory
    assert (memory.budget, memory.other) == (2048 * MIB, 0)
    assert memory.total < 12 * MIB


@pytest.mark.parametrize("redis_settings", [()])
def test_without_a_maxmemory_the_budget_is_2_gib(client):
    images = np.zeros((85_000, 784), np.float32)  # It compresses to 1 MB, and may become 360 MB.
    job = next(client._submitter.encode_batches([images], None))
    with pytest.raises(OverloadedError, match=r"budget of 2048\.0 MiB") as error:
        client._submitter.enqueue_jobs([job._replace(id=str(number)) for number in range(9)], 0)
    assert len(error.value.accepted) == 5


def test_worker_registers_and_drains_the_queue_on_a_full_redis(client, start_worker, redis, digits):
    accepted_ids = fill_queue(client, digits).accepted
    redis.config_set("maxmemory", 1)
    with pytest.raises(OverloadedError):
        client.submit(digits[0], timeout=0)
    worker = start_worker()
    assert [len(client.result(job_id)) for job_id in accepted_ids] == [len(digits)] * len(
        accepted_ids
    )
    time.sleep(1.2)
    assert [status.name for status in client.status().workers] == [worker.name]
    redis.config_set("maxmemory", 0)
    wait_until(redis.pubsub_channels)
    redis.config_set("maxmemory", 1)
    worker.process.terminate()
    assert worker.process.wait(5) == 0


@pytest.mark.parametrize("container", [list, iter])
def test_stream_continues_when_its_results_fill_redis(client, worker, digits, container):
    large_batch = Batch(digits[:20], sources=["x" * 50_000] * 20)  # 64 results in flight: 85 MB
    assert sum(map(len, client.stream(container([large_batch] * 80), timeout=10))) == 80 * 20
