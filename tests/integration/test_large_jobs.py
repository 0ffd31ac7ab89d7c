"""Jobs that are too large for one command: uploaded, staged and flushed in chunks."""

import json
import random
from itertools import count

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rq.job import Job

from benchmarks.models import lower_thresholds
from oddsift import Batch, Client, Detector, InputError, JobFailedError, ModelError
from oddsift.queue import chunks
from oddsift.queue.codecs import chunks as chunk_codec
from oddsift.queue.connection import RedisQueue
from oddsift.queue.failed import retry_failed_jobs
from oddsift.queue.models import publish_model
from oddsift_worker.claims import ClaimManager
from oddsift_worker.maintenance import trim_queue
from proxy import start_proxy
from support import (
    QUEUE,
    assert_ended_once,
    assert_same_verdicts,
    compute_outcomes,
    expire_leases,
    generate_parts,
)

MIB = 1 << 20


class CrashError(Exception):
    pass


@pytest.fixture(scope="module")
def noise():
    """11 MB that don't compress, and are all outliers."""
    return np.random.default_rng(0).random((3500, 28, 28), np.float32)


@pytest.fixture
def script_calls(monkeypatch):
    """The name, the argument count and the bytes of each script call in this process."""
    calls, run_script = [], RedisQueue.run_script

    def record_call(queue, script, *arguments):
        size_bytes = sum(len(value) for value in arguments if isinstance(value, bytes))
        calls.append((script, len(arguments), size_bytes))
        return run_script(queue, script, *arguments)

    monkeypatch.setattr(RedisQueue, "run_script", record_call)
    return calls


def connect_crashing_worker(redis_server):
    queue = RedisQueue(redis_server.url, QUEUE)
    return queue, ClaimManager(queue, "crashing", "rq:worker:crashing", result_ttl=60)


def crash_at_call(monkeypatch, queue, call_index):
    counter = count()

    def run_or_crash(*arguments):
        if next(counter) == call_index:
            raise CrashError
        return RedisQueue.run_script(queue, *arguments)

    monkeypatch.setattr(queue, "run_script", run_or_crash)


@pytest.mark.parametrize("source_length", [10, 1500, 2500])
def test_large_job_uses_only_small_script_calls(
    client, drain_jobs, redis, detector, noise, script_calls, source_length
):
    labels = [index % 10 for index in range(len(noise))]
    sources = [f"é{index:x>{source_length}}" for index in range(len(noise))]
    job_ids = client.submit_many([noise[:1], Batch(noise, labels, sources), noise[:2]])
    drain_jobs()
    results = [client.result(job_id) for job_id in job_ids]
    assert_same_verdicts(results[1], detector.score(noise, labels))
    assert results[1].sources == sources
    assert_ended_once(redis, results)
    outliers = list(client.outliers(timeout=0))[1:-2]
    np.testing.assert_array_equal([outlier.pixels for outlier in outliers], noise)
    assert [outlier.source for outlier in outliers] == sources

    assert (
        max(size_bytes for name, _, size_bytes in script_calls if name != "stage_result")
        < 4.1 * MIB
    )
    assert max(size_bytes for _, _, size_bytes in script_calls) < 12 * MIB
    rq_result = Job.fetch(job_ids[1], redis, "json").return_value()
    is_inline = len(json.dumps(sources, ensure_ascii=False).encode()) < 8 * MIB
    assert rq_result["sources"] == (sources if is_inline else None)
    assert is_inline != any(b"chunk:" in field for field in redis.hkeys(f"rq:job:{job_ids[1]}"))
    memory = client.status().memory
    assert (memory.queued, memory.reserved) == (0, 0)


def test_claim_with_many_outliers_is_committed_in_several_calls(
    redis_server, queue, drain_jobs, redis, table_model, script_calls
):
    publish_model(queue, table_model)
    client = Client(redis_server.url)
    job_ids = client.submit_many([generate_parts(500, seed=1)[0] * 2] * 40)
    drain_jobs(Detector(table_model, "cpu"))
    assert_ended_once(redis, map(client.result, job_ids))
    argument_counts = [length for name, length, _ in script_calls if name == "commit"]
    assert len(argument_counts) == 5
    assert max(argument_counts) < 2 * 4096 + 100
    assert (client.status().outliers, client.status().started) == (20_000, 0)


def test_crash_at_any_commit_call_loses_and_duplicates_nothing(
    redis_server, client, queue, drain_jobs, redis, model, noise, monkeypatch
):
    """The next worker has a different model, so a second scoring would show in the outliers."""
    next_model = lower_thresholds(model)
    first_detector, next_detector = Detector(model, "cpu"), Detector(next_model, "cpu")
    final_models = []
    for call_index in count():
        publish_model(queue, model)
        job_id = client.submit(noise)
        crashing_queue, crashing_claims = connect_crashing_worker(redis_server)
        claim = crashing_claims.claim_jobs(first_detector.version)
        outcomes = compute_outcomes(claim, first_detector)
        crash_at_call(monkeypatch, crashing_queue, call_index)
        try:
            crashing_claims.commit_outcomes(claim, first_detector.version, outcomes, 0)
        except CrashError:
            assert client.status().finished == call_index  # No result before its outliers.
        else:
            break
        expire_leases(redis)
        publish_model(queue, next_model)
        queue.run_script("renew", 10)
        drain_jobs(next_detector)
        assert crashing_claims.commit_outcomes(claim, first_detector.version, outcomes, 0) == {
            job_id.encode()
        }

        verdicts = client.result(job_id, timeout=0)
        assert_ended_once(redis, [verdicts])
        records = [json.loads(entry[b"outlier"]) for _, entry in redis.xrange(queue.keys.outliers)]
        assert [record["score"] for record in records] == verdicts.score.tolist()
        assert redis.memory_usage(f"rq:job:{job_id}", samples=0) < 3000
        final_models.append(verdicts.model)
        redis.delete(queue.keys.outliers)
    # Three chunks are staged, then the result; three are flushed, and the job is committed.
    assert final_models == [next_detector.version] * 4 + [first_detector.version] * 4
    assert client.status().images_scored == client.status().images_flagged == 9 * len(noise)


def test_job_with_commit_progress_survives_ten_extra_worker_crashes(
    redis_server, client, queue, drain_jobs, redis, detector, noise, monkeypatch
):
    monkeypatch.setattr("oddsift_worker.commit.MAX_OUTLIERS_PER_CALL", 2)

    def submit_and_crash(crash_count):
        job_id = client.submit(noise[:5])
        for crash_index in range(crash_count):
            crashing_queue, crashing_claims = connect_crashing_worker(redis_server)
            claim = crashing_claims.claim_jobs(detector.version)
            # Only the first worker stages a chunk.
            crash_at_call(monkeypatch, crashing_queue, 0 if crash_index else 1)
            with pytest.raises(CrashError):
                crashing_claims.commit_outcomes(
                    claim, detector.version, compute_outcomes(claim, detector), 0
                )
            expire_leases(redis)
            queue.run_script("renew", 10)
        drain_jobs()
        return job_id

    verdicts = client.result(submit_and_crash(12))
    with pytest.raises(JobFailedError, match="crashed its worker"):
        client.result(submit_and_crash(13))
    assert_ended_once(redis, [verdicts])


def test_lost_replies_lose_and_duplicate_nothing(redis_server, client, start_worker, redis, noise):
    with start_proxy(redis_server.socket) as proxy:
        start_worker(url=proxy.url)
        rng = random.Random(0)
        proxy.should_truncate = lambda *_: rng.random() < 0.2
        producer = Client(proxy.url)
        job_ids = [producer.submit(noise) for _ in range(3)]
        assert_ended_once(redis, map(client.result, job_ids))
    assert any(b"chunk:pixels" in request for request in proxy.truncated_requests)


def test_resubmitted_large_job_is_not_uploaded_and_adds_no_outliers(
    client, worker, noise, script_calls
):
    batch = Batch(noise, job_id="form-1")
    client.submit_many([batch])
    script_calls.clear()
    list(client.stream([batch]))
    assert "upload_chunks" not in [name for name, _, _ in script_calls]
    (verdicts,) = client.stream([batch])
    assert client.status().outliers == len(verdicts) == len(noise)


@pytest.mark.parametrize("redis_settings", [("--maxmemory", "16mb")])
def test_job_above_the_memory_budget_is_rejected_before_its_upload(client, noise, script_calls):
    with pytest.raises(InputError, match="too large"):
        client.submit(noise)
    assert sum(size_bytes for _, _, size_bytes in script_calls) < 1000


def test_abandoned_upload_reserves_memory_until_it_expires(
    client, queue, redis, noise, monkeypatch
):
    crash_at_call(monkeypatch, client._queue, 2)
    with pytest.raises(CrashError):
        client.submit(noise)
    (upload_key,) = redis.keys(f"{queue.keys.upload_prefix}*")
    assert (client.status().queued, 0 < redis.ttl(upload_key) <= 60) == (0, True)
    assert client.status().memory.reserved > noise.nbytes
    redis.delete(upload_key)
    trim_queue(queue)
    assert client.status().memory.reserved == 0
    assert not redis.hexists(queue.keys.promised, upload_key)


def test_upload_restarts_if_it_expires_midway(
    client, drain_jobs, queue, redis, detector, noise, monkeypatch
):
    counter = count()

    def run_and_expire(*arguments):
        if next(counter) == 3:
            assert redis.delete(*redis.keys(f"{queue.keys.upload_prefix}*"))
        return queue.run_script(*arguments)

    monkeypatch.setattr(client._queue, "run_script", run_and_expire)
    job_id = client.submit(noise)
    assert redis.ttl(f"rq:job:{job_id}") == -1
    drain_jobs()
    assert_same_verdicts(client.result(job_id), detector.score(noise))


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("chunk:pixels:3", b"\x10a", "`chunk:pixels:3` is damaged"),
        ("chunks", '{"format":2}', "`chunks` field is not valid"),
        ("chunks", '{"format":1,"labels":0,"sources":0,"pixels":9999999999}', "not valid"),
        ("chunks", '{"format":1,"labels":5,"sources":0,"pixels":0}', "`chunk:labels:0` is missing"),
    ],
)
def test_corrupt_large_job_fails_in_isolation_and_can_be_retried(
    client, drain_jobs, queue, redis, noise, field, value, cause
):
    corrupt_id, valid_id = client.submit_many([noise, noise[:1]])
    original_value = redis.hget(f"rq:job:{corrupt_id}", field)
    redis.hset(f"rq:job:{corrupt_id}", field, value)
    drain_jobs()
    with pytest.raises(JobFailedError, match=cause):
        client.result(corrupt_id)
    redis.hset(f"rq:job:{corrupt_id}", field, original_value)
    list(retry_failed_jobs(queue, [corrupt_id]))
    drain_jobs()
    assert_ended_once(redis, map(client.result, [corrupt_id, valid_id]))


def test_publishing_validates_the_labels_of_a_large_job(redis_server, queue, model, noise):
    Client(redis_server.url).submit(noise, labels=["cat"] * len(noise))
    with pytest.raises(ModelError, match="unknown label 'cat'"):
        publish_model(queue, model)


def test_oversized_source_is_rejected(client, digits):
    with pytest.raises(InputError, match="source of image 1 has 1,048,577 characters"):
        client.submit(digits[:2], sources=["a", "b" * (MIB + 1)])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(st.tuples(*[st.binary(max_size=40)] * 3))
def test_content_round_trips_through_chunks(queue, redis, monkeypatch, contents):
    monkeypatch.setattr(chunk_codec, "CHUNK_BYTES", 7)
    layout, fields = chunk_codec.split_content(*contents)
    redis.hset("rq:job:id", mapping={"status": "queued", **fields})
    for part, expected in zip(("labels", "sources", "pixels"), contents, strict=True):
        assert chunks.download_part(queue, b"id", part, getattr(layout, part)) == expected
