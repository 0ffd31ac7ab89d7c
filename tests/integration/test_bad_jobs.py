"""Jobs that can't be scored, and what `oddsift failed` does with them."""

import json
import pickle
import select
import socket
import zlib

import lz4.block
import numpy as np
import pytest
from rq import Callback, Queue
from rq.job import Job

from oddsift import Batch, Detector, InputError, JobFailedError, UnknownJobError
from oddsift.queue.failed import list_failed_ids, read_failures, retry_failed_jobs
from oddsift.queue.models import publish_model, roll_back_model
from oddsift.schema.limits import MAX_IMAGES
from support import QUEUE, assert_ended_once, assert_same_verdicts, run_oddsift


def encode_call(function="oddsift.score", **header):
    header = {"format": 1, "shape": [1, 28, 28], "dtype": "uint8", "codec": "lz4", **header}
    return json.dumps([function, None, [], header])


def submit_with_fields(client, redis, images, **fields):
    job_id = client.submit(images)
    redis.hset(f"rq:job:{job_id}", mapping=fields)
    return job_id


def test_malformed_job_fails_in_isolation_and_executes_no_code(
    client, redis, start_worker, digits, tmp_path
):
    marker_path = tmp_path / "executed"

    class PicklePayload:
        def __reduce__(self):
            return open, (str(marker_path), "w")

    listener = socket.create_server(("127.0.0.1", 0))
    webhook = {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/", "job_status": "failed"}
    nan_pixels = np.full(784, np.nan, np.float32).tobytes()
    fields_by_cause = {
        "pickled": {
            "data": zlib.compress(pickle.dumps(PicklePayload())),
            "meta": pickle.dumps(PicklePayload()),
        },
        "names 'os.getpid'": {"data": encode_call("os.getpid")},
        "format 2": {"data": encode_call(format=2)},
        "truncated": {"data": encode_call()[:-9]},
        "longer than": {"data": zlib.compress(b" " * 10**8)},
        "too large": {"data": encode_call(shape=[10**8, 28, 28])},
        "wrong shape": {"data": encode_call(shape=[1, 56, 14])},
        "there are 3": {"data": encode_call(codec="raw"), "pixels": b"abc"},
        "there are 9999999": {"data": encode_call(codec="raw"), "pixels": bytes(9999999)},
        "damaged": {"pixels": lz4.block.compress(bytes(10**8), store_size=False)},
        "NaN": {"data": encode_call(dtype="float32", codec="raw"), "pixels": nan_pixels},
        "unknown label 12": {"labels": "[12]", "unpacked": "abc", "stored": "abc"},
        "sources are not valid": {"sources": b'["\xff"]'},
        "can't read its `timeout`, 'abc'": {"timeout": "abc"},
        "can't read its `created_at`": {"created_at": b"\xff"},
        "can't read its `dependency_ids`": {"dependency_ids": "[" * 10**5},
        "success_callback_name": {"success_callback_name": "os.abort"},
        "failure_callback_name": {"failure_callback_name": "os.abort"},
        "stopped_callback_name": {"stopped_callback_name": "os.abort"},
        "sets `webhooks`": {"webhooks": json.dumps([webhook])},
    }
    first_id = client.submit(digits[0])
    bad_ids = {
        cause: submit_with_fields(client, redis, digits[0], **fields_by_cause[cause])
        for cause in fields_by_cause
    }
    bad_ids["is pickled"] = Queue(QUEUE, connection=redis).enqueue("os.mkdir", str(marker_path)).id
    json_queue = Queue(QUEUE, connection=redis, serializer="json")
    bad_ids["names 'os.mkdir'"] = json_queue.enqueue("os.mkdir", str(marker_path)).id
    bad_ids["no callbacks"] = json_queue.enqueue(
        "oddsift.score", on_failure=Callback("os.abort")
    ).id
    bad_ids["content is missing"], bad_ids["overwritten"] = client.submit_many(digits[:2])
    redis.delete(f"rq:job:{bad_ids['content is missing']}")
    redis.set(f"rq:job:{bad_ids['overwritten']}", 1)
    redis.sadd("rq:job:foreign:dependents", "kept")
    redis.rpush("rq:queue:oddsift", "foreign:dependents", first_id)
    last_id = submit_with_fields(
        client, redis, digits[0], meta=pickle.dumps(PicklePayload()), result_ttl=500
    )
    redis.set(f"rq:results:{last_id}", "not a stream")

    worker = start_worker()
    assert_same_verdicts(client.result(first_id), client.result(client.submit(digits[0])))
    assert len(client.result(last_id)) == 1
    for cause, job_id in bad_ids.items():
        with pytest.raises(JobFailedError, match=cause):
            client.result(job_id)
    assert client.status().failed == len(bad_ids)
    assert redis.xlen(f"rq:results:{first_id}") == 1
    assert redis.smembers("rq:job:foreign:dependents") == {b"kept"}
    worker.process.terminate()
    assert worker.process.wait(5) == 0
    assert not marker_path.exists()
    with listener:
        assert select.select([listener], [], [], 0)[0] == []


def test_job_saved_by_rq_stays_valid(client, drain_jobs, redis, digits):
    job = Job.fetch(client.submit(digits[0]), redis, serializer="json")
    job.meta["user_field"] = 1
    job.save()
    drain_jobs()
    assert len(client.result(job.id)) == 1


def test_decompression_bombs_do_not_share_a_claim(client, claim_manager, redis, detector):
    bomb = lz4.block.compress(bytes(784 * 10**4), store_size=False)
    for index in range(3):
        fields = {"data": encode_call(shape=[10**4, 784]), "pixels": bomb}
        redis.hset(f"rq:job:{index}", mapping=fields)
        redis.rpush("rq:queue:oddsift", index)
    assert len(claim_manager.claim_jobs(detector.version).jobs) == 1


@pytest.mark.parametrize("shape", ["[-1,784]", "[1.5,784]", "[1e300,1e300]", "[]", '"28"'])
def test_enqueue_script_rejects_an_invalid_shape(client, queue, shape):
    with pytest.raises(InputError, match="with a shape"):
        queue.run_script("enqueue", "id", f'{{"shape":{shape}}}', "", "", "")
    assert client.status().queued == 0


@pytest.mark.parametrize("options", ["[1]", "{", '{"result_ttl":0}', '{"ttl":60}'])
def test_enqueue_script_rejects_invalid_options(client, queue, options):
    with pytest.raises(InputError, match="option"):
        queue.run_script("enqueue", options, "id", '{"shape":[784]}', "", "", "")
    assert client.status().queued == 0


def test_submit_command_splits_input_above_the_job_limit(redis_server, client, tmp_path):
    images = np.zeros((MAX_IMAGES + 1, 28, 28), np.uint8)
    with pytest.raises(InputError, match="too large"):
        client.submit(images)
    np.save(tmp_path / "images.npy", images)
    process = run_oddsift(
        "submit", tmp_path / "images.npy", "--batch-size", 10**6, "--redis", redis_server.url
    )
    assert len(process.stdout.split()) == client.status().queued == 2


def test_failed_command_lists_retries_and_drops_jobs(
    redis_server, client, drain_jobs, redis, clothes
):
    env = {"ODDSIFT_REDIS": redis_server.url}
    repaired_id, dropped_id, kept_id = (
        submit_with_fields(client, redis, clothes[0], timeout="\x1b[2J") for _ in "abc"
    )
    drain_jobs()
    listing = run_oddsift("failed", env=env).stdout
    assert {line.split()[0] for line in listing.splitlines()} == {repaired_id, dropped_id, kept_id}
    assert listing.count("can't read its `timeout`") == 3
    assert "\x1b" not in listing

    assert "pass --all" in run_oddsift("failed", "--drop", env=env, status=2).stderr
    assert (
        "not among the failed"
        in run_oddsift("failed", "--drop", kept_id, "x", env=env, status=1).stderr
    )
    run_oddsift("failed", "--drop", dropped_id, env=env)
    with pytest.raises(UnknownJobError):
        client.result(dropped_id)
    redis.hdel(f"rq:job:{repaired_id}", "timeout")
    run_oddsift("failed", "--retry", "--all", env=env)
    assert redis.ttl(f"rq:job:{repaired_id}") == -1
    drain_jobs()
    assert_ended_once(redis, [client.result(repaired_id)])
    (remaining,) = json.loads(run_oddsift("failed", "--json", env=env).stdout)
    assert (remaining["job_id"], remaining["can_retry"]) == (kept_id, True)
    assert 0 < redis.ttl(f"rq:job:{kept_id}") <= 7 * 24 * 3600


@pytest.mark.parametrize("redis_settings", [("--maxmemory", "40mb")])
def test_malformed_jobs_do_not_fill_redis_and_can_be_resubmitted(
    redis_server, client, queue, drain_jobs, redis
):
    noise = np.random.default_rng(0).integers(0, 255, (1000, 784), np.uint8)
    for index in range(60):  # 47 MB
        client.submit(noise, job_id=f"job-{index}", timeout=0)
        redis.hset(f"rq:job:job-{index}", "labels", "[12]")
        drain_jobs()
    failures = read_failures(queue, list_failed_ids(queue))
    assert [failure.can_retry for failure in failures] == [True] * 4 + [False] * 56
    assert all("wrong label count" in failure.cause for failure in failures)
    assert redis.info("memory")["used_memory"] < 20 << 20

    rejected_retry = run_oddsift(
        "failed", "--retry", "job-59", "--redis", redis_server.url, status=1
    )
    assert "submit them again" in rejected_retry.stderr
    with pytest.raises(InputError, match="other content"):
        client.submit(noise[1:], job_id="job-59")
    client.submit_many([Batch(noise, job_id="job-59")] * 2)
    drain_jobs()
    assert_ended_once(redis, [client.result("job-59")])
    assert client.status().failed == 59


@pytest.mark.parametrize("redis_settings", [("--maxmemory", "40mb")])
def test_jobs_that_fail_after_a_model_change_keep_their_content(
    client, queue, drain_jobs, color_model, model
):
    noise = np.random.default_rng(0).integers(0, 255, (1000, 784), np.uint8)
    job_ids = client.submit_many([noise] * 10)  # over twice the memory limit for malformed jobs
    publish_model(queue, color_model, force=True)
    drain_jobs(Detector(color_model, "cpu"))
    assert client.status().failed == len(job_ids)
    roll_back_model(queue)
    assert len(list(retry_failed_jobs(queue, list_failed_ids(queue)))) == len(job_ids)
    drain_jobs()
    assert {client.result(job_id).model for job_id in job_ids} == {model.manifest.version}
