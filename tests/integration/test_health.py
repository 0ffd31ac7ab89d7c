"""/healthz and /readyz, of a worker and of `oddsift web`."""

import signal
from urllib.error import HTTPError

import pytest

from oddsift.queue.models import publish_model
from oddsift_cli.processes import start_redis, start_web_server
from support import QUEUE, fetch_url, wait_until


def fetch_response(url, **options):
    try:
        return 200, fetch_url(url, **options).strip()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode().strip()


def test_worker_is_ready_only_while_it_can_score(redis_server, start_worker, queue, redis, model):
    base_url = start_worker().metrics_url.removesuffix("/metrics")

    def wait_for_readiness(*expected):
        wait_until(lambda: fetch_response(f"{base_url}/readyz") == expected)
        assert fetch_response(f"{base_url}/healthz") == (200, "ok")

    wait_for_readiness(503, "no usable model is loaded")
    for path in ("/", "/health", "/metrics/x"):
        assert fetch_response(base_url + path)[0] == 404
    publish_model(queue, model)
    wait_for_readiness(200, "ready")

    redis.set(queue.keys.suspended, 1)
    wait_for_readiness(503, "workers are suspended")
    redis.delete(queue.keys.suspended)
    redis_server.server.process.send_signal(signal.SIGSTOP)
    wait_for_readiness(503, "Redis is not answering")
    redis_server.server.process.send_signal(signal.SIGCONT)
    wait_for_readiness(200, "ready")


@pytest.mark.parametrize("options", [("--password", "secret"), ("--metrics-only",)])
def test_web_is_ready_only_while_redis_answers(redis_server, tmp_path, options):
    with start_web_server(redis_server.url, QUEUE, tmp_path / "web.log", *options) as base_url:
        assert fetch_response(f"{base_url}readyz", Host="probe.internal") == (200, "ready")
        assert fetch_response(f"{base_url}absent", password="secret")[0] == 404
        assert fetch_response(f"{base_url}metrics")[0] == (401 if "--password" in options else 200)

        redis_server.server.process.kill()
        status, text = fetch_response(f"{base_url}readyz")
        assert (status, fetch_response(f"{base_url}healthz")) == (503, (200, "ok"))
        assert str(redis_server.socket) not in text
        with start_redis(redis_server.socket.parent):
            assert fetch_response(f"{base_url}readyz") == (200, "ready")
