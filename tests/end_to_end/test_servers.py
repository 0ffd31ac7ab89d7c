"""The commands on Redis servers with TLS, passwords, ACLs and volatile settings."""

import shlex
import shutil
import subprocess
from urllib.parse import quote

import numpy as np
import pytest
from rq import Queue

from oddsift import Client, JobFailedError
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import publish_model
from support import (
    fetch_url,
    find_free_port,
    read_doc_examples,
    require_dependency,
    run_oddsift,
    wait_until,
)

PASSWORD = "hunter2/@:#?%"


@pytest.fixture
def certificate(tmp_path):
    require_dependency(shutil.which("openssl"), "openssl on PATH")
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out tls.pem"
    )
    extension = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *extension], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path / "tls.pem"


def test_tls_with_a_password_works_and_never_prints_the_password(
    redis, start_worker, certificate, model_directory, digits
):
    port = find_free_port()
    redis.config_set(
        *("tls-cert-file", certificate.as_posix(), "tls-auth-clients", "no"),
        *("tls-key-file", certificate.with_name("key.pem").as_posix()),
        *("bind", "127.0.0.1", "tls-port", port, "requirepass", PASSWORD),
    )
    url_without_ca = f"rediss://:{quote(PASSWORD, safe='')}@127.0.0.1:{port}"
    url = f"{url_without_ca}?ssl_ca_certs={certificate}"
    processes = [run_oddsift("publish", model_directory, env={"ODDSIFT_REDIS": url})]
    worker = start_worker(url=url)
    client = Client(url)
    assert len(client.result(client.submit(digits))) == len(digits)

    for command in (["status"], ["status", "--json"], ["models"], ["failed"]):
        processes.append(run_oddsift(*command, "--redis", url))
    processes.append(run_oddsift("status", "--redis", url_without_ca, status=1))
    assert "certificate verify failed" in processes[-1].stderr
    processes.append(
        run_oddsift("status", "--redis", url.replace("127.0.0.1", "localhost"), status=1)
    )
    assert "Hostname mismatch" in processes[-1].stderr
    outputs = [fetch_url(worker.metrics_url), repr(client), repr(client.status())]
    outputs.append(repr(redis.hgetall(f"rq:worker:{worker.name}")))

    redis.config_set("requirepass", "changed")
    redis.client_kill_filter(_type="normal", skipme=True)
    assert worker.process.wait(5) == 1
    assert "refused access" in worker.log.read_text()
    outputs += [worker.log.read_text(), *(process.stdout + process.stderr for process in processes)]
    assert "hunter2" not in "".join(outputs)


def test_documented_acl_is_sufficient(
    redis_server, redis, start_worker, model, color_model, clothes
):
    (example,) = read_doc_examples("docs/guarantees.md", "text")
    redis.execute_command(*shlex.split(example.replace("\\\n", " ")))
    url = f"{redis_server.url}?username=oddsift&password=PASSWORD"
    queue, client, env = RedisQueue(url, "oddsift"), Client(url), {"ODDSIFT_REDIS": url}
    publish_model(queue, color_model)
    publish_model(queue, model)
    valid_id, invalid_id = (
        client.submit(clothes),
        client.submit(clothes, sources=["x"] * len(clothes)),
    )
    redis.hset(f"rq:job:{invalid_id}", "timeout", "abc")
    other_queue = Queue("other", connection=redis)
    other_queue.enqueue("os.getpid", depends_on=valid_id)

    worker = start_worker("--outlier-cap", "5", url=url)
    assert len(list(client.stream([clothes]))) == other_queue.count == 1
    with pytest.raises(JobFailedError):
        client.result(invalid_id)
    wait_until(lambda: client.status().outliers_dropped)
    next(client.outliers("review")).ack()
    client.result(client.submit(np.zeros((22_000, 784), np.uint8)))
    run_oddsift("purge", "--unread-results", env=env)
    run_oddsift("failed", "--retry", invalid_id, env=env)
    wait_until(lambda: client.status().failed)
    for command in (["failed", "--drop", invalid_id], ["drop-group", "review"], ["rollback"]):
        run_oddsift(*command, env=env)
    worker.process.terminate()
    assert worker.process.wait(5) == 0
    assert {denial["object"] for denial in redis.acl_log()} == {"config|get"}


@pytest.mark.parametrize(
    ("redis_settings", "risk"),
    [
        (("--appendonly", "no"), "appendonly yes"),
        (("--appendfsync", "everysec"), "appendfsync everysec"),
        (("--no-appendfsync-on-rewrite", "yes"), "during a rewrite"),
        (("--maxmemory-policy", "volatile-lru"), "volatile-lru"),
        (("--rename-command", "CONFIG", ""), "hides its settings"),
    ],
)
def test_status_reports_each_durability_risk(redis_server, risk):
    assert len(Client(redis_server.url).status().durability_risks) == 1
    output = run_oddsift("status", "--redis", redis_server.url).stdout
    assert "may lose accepted jobs" in output
    assert risk in output


@pytest.mark.parametrize("redis_settings", [("--appendonly", "no")])
def test_submit_command_reads_the_allow_volatile_redis_setting(
    redis_server, client, digits, tmp_path
):
    np.save(tmp_path / "a.npy", digits[:2])
    (settings := tmp_path / "settings.yaml").write_text("allow_volatile_redis: true")
    command = ("submit", tmp_path / "a.npy", "--redis", redis_server.url)
    assert "appendonly" in run_oddsift(*command, status=1).stderr
    run_oddsift("--settings", settings, *command)
    run_oddsift(*command, env={"ODDSIFT_ALLOW_VOLATILE_REDIS": "1"})
    assert client.status().queued == 2


def test_private_redis_is_durable(redis_server, redis):
    assert "durable   yes" in run_oddsift("status", "--redis", redis_server.url).stdout
    assert redis.config_get("appendfsync", "maxmemory-policy") == {
        "appendfsync": "always",
        "maxmemory-policy": "noeviction",
    }
