"""Workers and clients while Redis crashes, loses replies or fails over."""

import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace
from redis import Redis
from rq.command import send_shutdown_command

from oddsift import Batch, Client, RedisUnavailableError
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import get_published_version, publish_model, roll_back_model
from oddsift.schema.stored_model import StoredModel
from oddsift_cli.processes import start_private_redis, start_redis
from proxy import start_proxy
from support import (
    QUEUE,
    assert_ended_once,
    assert_same_verdicts,
    find_free_port,
    read_metric,
    wait_until,
)


@pytest.fixture
def proxy(redis_server):
    with start_proxy(redis_server.socket) as running_proxy:
        yield running_proxy


def drop_first_reply(proxy, marker):
    """Drop the first reply that contains `marker`."""
    proxy.should_truncate = lambda _, reply: marker in reply and not proxy.truncated_requests


def read_outliers(client, expected_count):
    seen_ids = set()
    for outlier in client.outliers("review", timeout=30, redeliver_after=1):
        outlier.ack()
        seen_ids.add(outlier.id)
        if len(seen_ids) == expected_count:
            break
    return seen_ids


def test_workers_and_clients_survive_a_redis_restart(
    redis_server, client, start_worker, redis, detector, digits
):
    job_ids = client.submit_many([digits] * 30)
    worker = start_worker()
    wait_until(lambda: client.status().finished)
    redis_server.server.process.kill()
    outlier_count = 31 * detector.score(digits).outlier.sum()
    with ThreadPoolExecutor() as pool:
        result_future = pool.submit(client.result, job_ids[-1])
        submit_future = pool.submit(client.submit, digits)
        outliers_future = pool.submit(read_outliers, client, outlier_count)
        worker.wait_for_log("trying again")
        with start_redis(redis_server.socket.parent):
            assert_same_verdicts(result_future.result(), detector.score(digits))
            assert_ended_once(redis, map(client.result, [*job_ids, submit_future.result()]))
            assert len(outliers_future.result()) == outlier_count

            redis.delete(f"rq:worker:{worker.name}")  # As after a longer outage.
            wait_until(lambda: [status.name for status in client.status().workers] == [worker.name])
            wait_until(redis.pubsub_channels)
            send_shutdown_command(redis, worker.name)
            assert worker.process.wait(5) == 0


def test_calls_time_out_and_an_idle_worker_stops_while_redis_is_down(
    redis_server, client, worker, digits, caplog
):
    client.result(client.submit(digits[0]))
    # The client may see the commit first. The worker is idle only once it has the reply.
    wait_until(
        lambda: read_metric(worker.metrics_url, "oddsift_jobs_total", outcome="finished") == [1]
    )
    redis_server.server.process.kill()
    started_at = time.monotonic()
    with pytest.raises(RedisUnavailableError, match="can't reach Redis"):
        client.submit(digits[0], timeout=2)
    assert 2 <= time.monotonic() - started_at < 4
    assert "trying again" in caplog.text
    with pytest.raises(RedisUnavailableError):
        Client(redis_server.url).submit(digits[0], timeout=None)  # This client has never connected.
    worker.process.terminate()
    assert worker.process.wait(5) == 0


def test_stopping_worker_waits_for_redis_to_commit_its_results(
    redis_server, client, start_worker, redis, clothes
):
    job_id = client.submit(clothes[0], sources="delay@scoring sigterm@scoring")
    worker = start_worker(faulty=True)
    worker.wait_for_log("delay at")
    redis_server.server.process.kill()
    worker.wait_for_log("sigterm at")
    time.sleep(2)
    with start_redis(redis_server.socket.parent):
        assert worker.process.wait(5) == 0
        assert_ended_once(redis, [client.result(job_id, timeout=0)])


def test_submit_with_a_lost_reply_creates_one_job(client, proxy, digits):
    Client(proxy.url).submit(digits[0])  # Loads the script into Redis.
    drop_first_reply(proxy, b"*1\r\n$32\r\n")
    Client(proxy.url).submit(digits[1])
    assert (len(proxy.truncated_requests), client.status().queued) == (1, 2)


def test_rollback_with_a_lost_reply_goes_back_one_version(proxy, queue, model, color_model):
    third_model = StoredModel(replace(model.manifest, training={}), model.weights)
    for stored_model in (model, color_model, third_model):
        publish_model(queue, stored_model)
    proxy.should_truncate = lambda request, _: (
        b"EVALSHA" in request and not proxy.truncated_requests
    )
    assert roll_back_model(RedisQueue(proxy.url, QUEUE)) == color_model.manifest.version
    assert (len(proxy.truncated_requests), get_published_version(queue)) == (
        1,
        color_model.manifest.version,
    )


def test_claim_with_a_lost_reply_is_reclaimed_immediately(client, start_worker, proxy, redis):
    drop_first_reply(proxy, b"oddsift.score")
    start_worker(url=proxy.url)
    job_id = client.submit(np.zeros(784))
    assert_ended_once(redis, [client.result(job_id, timeout=5)])
    assert len(proxy.truncated_requests) == 1
    assert not redis.hexists(f"rq:job:{job_id}", "suspect")


def test_delayed_submit_of_a_freed_job_duplicates_no_outlier(
    redis_server, client, worker, proxy, clothes
):
    drop_first_reply(proxy, b"*1\r\n$32\r\n")
    (verdicts,) = Client(proxy.url).stream([clothes])
    with socket.socket(socket.AF_UNIX) as delayed_connection:
        delayed_connection.connect(str(redis_server.socket))
        delayed_connection.sendall(proxy.truncated_requests[0])
        assert verdicts.job_id.encode() in delayed_connection.recv(100)
    client.result(verdicts.job_id)
    assert client.status().outliers == verdicts.outlier.sum()


def test_losing_one_reply_in_ten_loses_and_duplicates_nothing(
    client, start_worker, proxy, redis, detector, clothes
):
    worker = start_worker(url=proxy.url)
    rng = random.Random(0)
    proxy.should_truncate = lambda *_: rng.random() < 0.1
    batches, proxied_client = list(clothes[:60]), Client(proxy.url)
    results = [proxied_client.result(proxied_client.submit(batch)) for batch in batches]
    assert_ended_once(redis, results)
    results += proxied_client.stream(Batch(batch) for batch in batches)

    expected = np.tile(detector.score(batches).score, 2)
    np.testing.assert_array_equal([verdicts.score[0] for verdicts in results], expected)
    assert len(read_outliers(proxied_client, (expected > 1).sum())) == client.status().outliers
    wait_until(lambda: sum(read_metric(worker.metrics_url, "oddsift_images_scored_total")) == 120)
    assert len(proxy.truncated_requests) > 30


def test_repeated_script_flushes_interrupt_no_worker_or_client(client, worker, redis, clothes):
    def submit_and_read():
        return [client.result(client.submit(image)) for image in clothes[:100]]

    with ThreadPoolExecutor() as pool:
        future = pool.submit(submit_and_read)
        while not future.done():
            redis.script_flush()
    assert_ended_once(redis, future.result())
    assert worker.process.poll() is None


def test_result_with_a_lost_reply_stays_unread(client, drain_jobs, proxy, queue, redis, digits):
    job_id = client.submit(digits[0])
    drain_jobs()
    proxy.should_truncate = lambda _, reply: b"finished" in reply
    with pytest.raises(RedisUnavailableError):
        Client(proxy.url).result(job_id, timeout=0)
    assert not redis.exists(queue.keys.read_results)


def test_workers_and_clients_reconnect_to_the_new_primary_after_a_failover(
    redis_server, client, start_worker, proxy, redis
):
    port, blank_image = find_free_port(), np.zeros(784)
    redis.config_set("repl-diskless-sync-delay", 0, "bind", "127.0.0.1", "port", port)
    worker, producer = start_worker(url=proxy.url), Client(proxy.url)
    with (
        start_private_redis("--replicaof", "127.0.0.1", str(port)) as replica,
        Redis.from_url(replica.url) as new_primary,
    ):
        first_verdicts = producer.result(producer.submit(blank_image))
        wait_until(lambda: new_primary.info()["master_link_status"] == "up")
        wait_until(lambda: new_primary.exists(f"rq:results:{first_verdicts.job_id}"))
        assert "failover" in client.status().durability_risks[0]

        new_primary.replicaof("no", "one")
        redis.replicaof("127.0.0.1", find_free_port())  # Open connections now reach a replica.
        proxy.target = replica.socket
        assert_ended_once(
            new_primary, [first_verdicts, producer.result(producer.submit(blank_image))]
        )
        assert worker.process.poll() is None
