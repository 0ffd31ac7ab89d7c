import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from oddsift import (
    Batch,
    Client,
    InputError,
    ResultTimeoutError,
    UnknownJobError,
)
from oddsift.queue.purge import purge_queue
from support import assert_same_verdicts


def test_jobs_of_one_claim_get_separate_verdicts(client, start_worker, detector, digits):
    index_groups = np.split(np.arange(1500), [1, 2, 2, 40, 41, 700])
    batches = [
        Batch(
            digits[indices] / 255 if number % 3 == 0 else digits[indices],
            indices % 10 if number % 2 else None,
            [f'scan "{index}"\n' for index in indices],
        )
        for number, indices in enumerate(index_groups)
    ]
    job_ids = client.submit_many(batches)
    start_worker()
    for job_id, batch in zip(job_ids, batches, strict=True):
        verdicts = client.result(job_id)
        assert_same_verdicts(verdicts, detector.score(batch.images, batch.labels))
        assert (verdicts.sources, verdicts.job_id) == (batch.sources, job_id)


def test_sources_may_be_paths_or_an_array(client, worker, digits):
    assert client.result(client.submit(digits[0], sources=Path("a.png"))).sources == ["a.png"]
    assert client.result(client.submit(digits[:2], sources=np.array([*"ab"]))).sources == [*"ab"]
    with pytest.raises(InputError, match="1 sources for 2 images"):
        client.submit(digits[:2], sources="ab")
    with pytest.raises(InputError, match="one string per image"):
        client.submit(digits[:2], sources=[1, 2])


def test_submit_many_sends_nothing_if_a_batch_is_invalid(client, digits):
    with pytest.raises(InputError, match="This is batch 1"):
        client.submit_many([digits[:2], digits[:2, 1:]])
    with pytest.raises(InputError, match="wrap it in a list"):
        client.submit_many(Batch(digits))
    assert client.status().queued == 0


def test_resend_is_idempotent_and_different_content_conflicts(client, digits):
    assert client.submit_many([Batch(digits[:2], job_id="form-1")] * 2) == ["form-1"] * 2
    assert client.submit(digits[:2].reshape(2, 784), job_id="form-1") == "form-1"
    for conflicting in (
        Batch(digits[2:4], job_id="form-1"),
        Batch(digits[:2], [1, 1], job_id="form-1"),
    ):
        with pytest.raises(InputError, match="form-1 is already taken"):
            client.submit_many([digits[:1], conflicting])
    with pytest.raises(InputError, match="letters, digits"):
        client.submit(digits[:2], job_id="form:1")
    assert client.status().queued == 1


@pytest.mark.parametrize("state", ["queued", "finished", "evicted"])
def test_job_id_of_another_queue_is_rejected_with_that_queue_name(
    redis_server, client, queue, drain_jobs, digits, state
):
    client.submit(digits[:2], job_id="form-1")
    if state != "queued":
        drain_jobs()
        client.result("form-1")
    other_client = Client(redis_server.url, "other")
    if state == "evicted":
        assert purge_queue(queue).read_results == 1
    else:
        with pytest.raises(InputError, match="belongs to queue oddsift"):
            other_client.result("form-1", timeout=0)
    for images in (digits[:2], digits[:3], np.zeros((30_000, 784), np.uint8)):
        with pytest.raises(InputError, match="taken in queue oddsift"):
            other_client.submit(images, job_id="form-1")
    assert other_client.status().queued == 0


def test_result_ttl_overrides_the_worker_setting(client, drain_jobs, redis, digits):
    job_ids = [
        client.submit(digits[0]),
        client.submit(digits[0], result_ttl=600),
        *client.submit_many([np.tile(digits, (6, 1, 1))], result_ttl=4.5e6),
    ]
    with pytest.raises(ResultTimeoutError) as error:
        next(client.stream([digits[:1]], timeout=0, result_ttl=30))
    drain_jobs()
    for job_id, ttl in zip([*job_ids, *error.value.accepted], [60, 600, 4.5e6, 30], strict=True):
        for prefix in ("rq:job:", "rq:results:"):
            assert ttl - 10 < redis.ttl(prefix + job_id) <= ttl


@pytest.mark.parametrize("result_ttl", [0, -1, float("nan"), float("inf"), "60"])
def test_invalid_result_ttl_is_rejected(client, digits, result_ttl):
    with pytest.raises(InputError, match="result_ttl must be"):
        client.submit(digits[0], result_ttl=result_ttl)


def test_same_bytes_with_another_dtype_conflict(client):
    client.submit(np.zeros((4, 784), np.uint8), job_id="blank")
    with pytest.raises(InputError, match="other content"):
        client.submit(np.zeros((1, 784), np.float32), job_id="blank")


def test_missing_result_error_states_the_cause(client, digits):
    with pytest.raises(UnknownJobError):
        client.result("never-sent")
    with pytest.raises(ResultTimeoutError, match="no worker is running"):
        client.result(client.submit(digits[0]), timeout=0.1)


def test_missing_worker_or_model_logs_a_warning(redis_server, client, digits, caplog):
    with pytest.raises(ResultTimeoutError):
        list(client.stream([digits[:2]], timeout=3.5))
    assert caplog.text.count("wait, because no worker is running: start `oddsift worker`") == 1
    assert list(Client(redis_server.url, "mistyped").outliers(timeout=0)) == []
    assert "queue mistyped has no model" in caplog.text


def test_results_expire(client, start_worker, digits):
    start_worker("--result-ttl", "1")
    job_id = client.submit(digits[0])
    client.result(job_id)
    time.sleep(1.1)
    with pytest.raises(UnknownJobError, match="expired"):
        client.result(job_id)


@pytest.mark.parametrize("container", [list, iter])
def test_stream_preserves_order_and_deletes_its_jobs(
    client, worker, redis, detector, digits, container
):
    batches = np.array_split(digits, 300)
    for verdicts, batch in zip(client.stream(container(batches)), batches, strict=True):
        assert_same_verdicts(verdicts, detector.score(batch))
    assert not redis.keys("rq:job:*") + redis.keys("rq:results:*") + redis.keys("*:freed:*")
    assert client.status().finished == 0


def test_stream_bounds_the_jobs_in_flight(client, digits):
    with pytest.raises(ResultTimeoutError):
        next(client.stream(iter(digits), in_flight=5, timeout=0.1))
    assert client.status().queued == 5


def test_closed_stream_keeps_the_last_yielded_result(client, worker, digits):
    stream = client.stream(list(digits[:9]))
    consumed, last_yielded = next(stream), next(stream)
    stream.close()
    assert_same_verdicts(client.result(last_yielded.job_id), last_yielded)
    with pytest.raises(UnknownJobError):
        client.result(consumed.job_id)


@pytest.mark.parametrize("container", [list, iter])
def test_stream_yields_the_batches_before_an_invalid_one(client, worker, digits, container):
    stream = client.stream(container([digits[:1], digits[:2], digits[:3, 1:]]))
    assert [len(next(stream)), len(next(stream))] == [1, 2]
    with pytest.raises(InputError, match="wrong shape"):
        next(stream)


def test_stream_yields_each_verdict_before_reading_a_slow_source_again(client, worker, digits):
    client.result(client.submit(digits[0]))
    events = []

    def scan_images():
        for image in digits[:3]:
            time.sleep(0.5)
            events.append("scanned")
            yield image

    for _ in client.stream(scan_images()):
        events.append("scored")
    assert events == ["scanned", "scored"] * 3


def test_streaming_a_job_id_again_does_not_duplicate_its_outliers(client, worker, clothes):
    batch = Batch(clothes, job_id="form-1")
    first, second = client.stream([batch, batch])
    (third,) = client.stream([batch])
    assert_same_verdicts(second, first)
    assert_same_verdicts(third, first)
    assert client.status().outliers == first.outlier.sum() > 0


def test_threads_can_share_a_client(client, worker, detector, digits):
    batches = np.array_split(digits, 60)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda batch: client.result(client.submit(batch)), batches))
    np.testing.assert_array_equal(
        np.concatenate([verdicts.score for verdicts in results]), detector.score(digits).score
    )


def test_stream_yields_the_batches_before_an_id_conflict(client, worker, digits):
    client.submit(digits[:5], job_id="duplicate")
    stream = client.stream(
        [digits[:1], digits[:2], Batch(digits[:3], job_id="duplicate"), digits[:4]]
    )
    assert [len(next(stream)), len(next(stream))] == [1, 2]
    with pytest.raises(InputError, match="already taken"):
        next(stream)


def test_stream_error_lists_the_pending_job_ids(client, drain_jobs, digits):
    with pytest.raises(ResultTimeoutError) as error:
        next(client.stream([digits[:1], digits[:2]], timeout=0))
    drain_jobs()
    assert [len(client.result(job_id)) for job_id in error.value.accepted] == [1, 2]
