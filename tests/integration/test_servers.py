"""The client on Redis servers with other configurations: passwords, volatile settings, Cluster."""

import traceback

import numpy as np
import pytest
from redis import ResponseError

from oddsift import Client, RedisUnavailableError, SetupError
from oddsift_cli.processes import start_private_redis
from support import (
    find_free_port,
)


@pytest.mark.parametrize("redis_settings", [(), ("--rename-command", "AUTH", "")])
def test_connection_errors_name_the_server_and_not_the_password(redis_server, tmp_path):
    absent_client = Client(f"unix://:hunter2@{tmp_path}/absent.sock")
    unauthorized_client = Client(f"{redis_server.url}?password=hunter2")
    with pytest.raises(RedisUnavailableError, match=r"absent\.sock") as unavailable_error:
        absent_client.status()
    with pytest.raises(SetupError, match=r"redis\.sock") as setup_error:
        unauthorized_client.status()
    for error in (unavailable_error.value, setup_error.value):
        assert "hunter2" not in "".join(traceback.format_exception(error))


def test_decode_responses_in_the_url_is_ignored(redis_server, client, drain_jobs, digits):
    decoding_client = Client(f"{redis_server.url}?decode_responses=True")
    job_id = decoding_client.submit(digits)
    drain_jobs()
    assert len(decoding_client.result(job_id, timeout=0)) == len(digits)


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [
        (("appendonly", "no"), "set `appendonly yes`"),
        (("maxmemory-policy", "allkeys-lru"), "allkeys-lru.* set `maxmemory-policy noeviction`"),
        (("maxmemory-policy", "volatile-ttl"), "volatile-ttl.* set `maxmemory-policy noeviction`"),
    ],
)
def test_volatile_redis_accepts_jobs_only_with_allow_volatile_redis(
    redis_server, client, redis, setting, remedy
):
    small_batch, large_batch = np.zeros((1, 784), np.uint8), np.zeros((30_000, 784), np.uint8)
    client.submit(small_batch)
    redis.config_set(*setting)  # after the client's first submit
    redis.execute_command("ACL SETUSER default -config")
    for images in (small_batch, large_batch):
        with pytest.raises(SetupError, match=f"{remedy}.*allow_volatile_redis"):
            client.submit(images)
        Client(redis_server.url, allow_volatile_redis=True).submit(images)
    with pytest.raises(SetupError, match=remedy):
        next(client.stream([small_batch]))

    enqueue = redis.register_script(redis.get("oddsift:oddsift:enqueue:1"))
    job = ["raw", '{"format":1,"shape":[784],"dtype":"uint8"}', "", "", small_batch.tobytes()]
    with pytest.raises(ResponseError, match=f"VOLATILE .*{remedy}"):
        enqueue(args=job)
    enqueue(args=['{"allow_volatile_redis":true}', *job])
    assert client.status().queued == 4


def test_cluster_is_rejected_with_a_specific_error(digits):
    ports = ("--port", str(find_free_port()), "--cluster-port", str(find_free_port()))
    with start_private_redis("--cluster-enabled", "yes", "--bind", "127.0.0.1", *ports) as node:
        with pytest.raises(SetupError, match="Cluster"):
            Client(node.url).status()
        with pytest.raises(SetupError, match="Cluster"):
            Client(node.url).submit(digits[0])
