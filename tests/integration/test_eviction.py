"""Nothing unread is dropped before its TTL, and read data is evicted for new work."""

import re
import time
from functools import partial
from itertools import islice

import numpy as np
import pytest

from oddsift import Batch, UnknownJobError
from oddsift.queue.connection import RedisQueue
from oddsift.queue.purge import purge_queue
from oddsift_worker.maintenance import trim_queue
from queue_support import (
    BLANK_IMAGES,
    select_normal_image,
    submit_until_overloaded,
)
from support import QUEUE


@pytest.fixture
def redis_settings():
    return ("--maxmemory", "30mb", "--appendfsync", "no")


@pytest.fixture
def normal_digit(detector, digits):
    return select_normal_image(detector, digits)


def list_stored_ids(redis, job_ids):
    return [job_id for job_id in job_ids if redis.exists(f"rq:job:{job_id}")]


@pytest.mark.parametrize(
    "redis_settings",
    [("--maxmemory", "18mb", "--appendfsync", "no", "--stream-node-max-bytes", "4096")],
)
def test_submit_and_result_run_indefinitely(open_queue, redis, queue, normal_digit):
    client, process_batches = open_queue(QUEUE)
    flagged_batch = Batch(BLANK_IMAGES[:3], job_id="form-1")
    unread_id, _ = process_batches(normal_digit, flagged_batch)
    client.result("form-1")
    job_ids = []
    for _ in range(80):
        job_ids += (
            client.result(job_id).job_id for job_id in process_batches(*[normal_digit] * 100)
        )

    status, stored_ids = client.status(), list_stored_ids(redis, job_ids)
    assert 300 < len(stored_ids) < 2000
    assert stored_ids == job_ids[-len(stored_ids) :]
    assert client.result(stored_ids[0], timeout=0).job_id == stored_ids[0]
    assert client.result(unread_id, timeout=0).job_id == unread_id
    assert status.evictable_bytes > status.memory.budget / 4
    assert redis.info("memory")["used_memory"] < status.memory.budget
    # The records are bounded, and those of the few jobs with outliers are evicted last.
    assert len(redis.keys(f"{queue.keys.freed_prefix}*")) == status.memory.budget // 3200
    with pytest.raises(UnknownJobError, match="evicted"):
        client.result("form-1")
    process_batches(flagged_batch)
    assert client.result("form-1").outlier.sum() == client.status().outliers == 3


def test_read_results_are_evicted_for_another_queue(open_queue, large_result_batch):
    (first_client, process_first), (_, process_second) = open_queue("first"), open_queue("second")
    for _ in range(200):
        first_client.result(*process_first(large_result_batch))
    finished_count = first_client.status().finished
    process_second(np.tile(BLANK_IMAGES, (10, 1)))
    assert 0 < first_client.status().finished < finished_count


def test_a_submit_evicts_as_many_results_as_it_needs(open_queue, normal_digit):
    client, process_batches = open_queue(QUEUE)
    for _ in range(10):
        for job_id in process_batches(*[normal_digit] * 500):
            client.result(job_id)
    process_batches(np.tile(BLANK_IMAGES, (21, 1)))
    assert client.status().finished < 5000 - 3 * 1024  # more than one script call evicts


def test_a_resend_makes_a_result_unread_again(open_queue, queue, normal_digit):
    client, process_batches = open_queue(QUEUE)
    batch = Batch(normal_digit, job_id="form-1")
    client.result(*process_batches(batch))
    process_batches(batch)
    assert purge_queue(queue).read_results == client.status().evictable_bytes == 0
    client.result("form-1")
    assert purge_queue(queue).read_results == 1


def test_maintenance_evicts_when_unrelated_data_grows(open_queue, queue, redis, large_result_batch):
    client, process_batches = open_queue(QUEUE)
    for _ in range(200):
        client.result(*process_batches(large_result_batch))
    redis.setrange("unrelated", 3 << 20, "x")
    trim_queue(queue)
    assert client.status().memory.total < client.status().memory.budget


def test_expired_results_and_records_are_removed_from_their_indices(
    client, drain_jobs, queue, redis, normal_digit
):
    job_ids = [
        client.submit(normal_digit),
        *client.submit_many([BLANK_IMAGES[0]] * 300, result_ttl=1),
    ]
    drain_jobs()
    queue.run_script("free_results", job_ids.pop(), 1)
    for job_id in job_ids:
        queue.run_script("mark_read", job_id)
    time.sleep(1.1)
    trim_queue(queue)
    assert redis.zrange(queue.keys.read_results, 0, -1) == [job_ids[0].encode()]
    assert not redis.exists(queue.keys.flagged_records)


@pytest.mark.parametrize("pending_count", [0, 1], ids=["all acknowledged", "one unacknowledged"])
def test_acknowledged_outliers_are_evicted(open_queue, pending_count):
    client, process_batches = open_queue(QUEUE)
    pending = []
    for _ in range(20):  # 38 MB
        client.result(*process_batches(np.tile(BLANK_IMAGES, (3, 1))))
        for group in ("review", "archive"):
            outliers = list(client.outliers(group, timeout=0, redeliver_after=None))
            assert len(outliers) == 1500
            if group == "archive" and len(pending) < pending_count:
                pending.append(outliers.pop(5))
            client.ack(outliers)
    status = client.status()
    assert 3000 < status.outliers < 20_000
    assert status.outliers_dropped == 0
    redelivered = client.outliers("archive", timeout=0, redeliver_after=0)
    assert [outlier.id for outlier in islice(redelivered, 1)] == [outlier.id for outlier in pending]


@pytest.mark.parametrize("redis_settings", [("--maxmemory", "56mb", "--appendfsync", "no")])
def test_unread_outliers_of_four_queues_block_no_submit(redis_server, open_queue, caplog):
    queues = {name: open_queue(name) for name in "abcd"}
    for client, process_batches in queues.values():
        for _ in range(40):  # 25 MB each
            client.result(*process_batches(BLANK_IMAGES))
    for name, (client, _) in queues.items():
        status = client.status()
        assert status.outliers > 1000
        assert status.outliers + status.outliers_dropped == 40 * len(BLANK_IMAGES)
        assert [trim_queue(RedisQueue(redis_server.url, name)) for _ in range(2)] == [
            status.outliers_dropped,
            0,
        ]
        assert f"dropped {status.outliers_dropped} unread outliers of queue {name}" in caplog.text
        next(client.outliers("late"))
        assert f"missed {status.outliers_dropped} outliers of queue {name}" in caplog.text


def test_unread_outliers_are_not_dropped_for_a_backlog(open_queue, digits):
    client, process_batches = open_queue(QUEUE)
    process_batches(*[BLANK_IMAGES] * 14)
    assert "start or add workers" in submit_until_overloaded(
        partial(client.submit, timeout=0), digits[:100]
    )
    assert client.status().outliers_dropped == 0


def test_unread_results_do_not_displace_every_unread_outlier(open_queue, large_result_batch):
    client, process_batches = open_queue(QUEUE)
    process_batches(*[BLANK_IMAGES] * 14)
    assert re.search(
        r"holds [\d.]+ MiB of unread results",
        submit_until_overloaded(process_batches, large_result_batch),
    )
    memory = client.status().memory
    assert memory.outliers > (memory.budget - memory.models - memory.other) / 5


def test_resend_records_are_evicted_for_a_job_that_needs_the_entire_budget(
    open_queue, queue, normal_digit
):
    client, process_batches = open_queue(QUEUE)
    for _ in range(16):
        process_batches(*[normal_digit] * 500)
        purge_queue(queue, unread_results=True)
    memory, record_count = client.status().memory, queue.redis.llen(queue.keys.unflagged_records)
    capacity = memory.budget - memory.total + memory.results / 2
    process_batches(np.zeros((int(capacity / 1500), 784), np.uint8))
    assert queue.redis.llen(queue.keys.unflagged_records) < record_count / 2
