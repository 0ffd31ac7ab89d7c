"""The child processes that the demo, tests and benchmarks start."""

import socket
import stat

import pytest

from oddsift.errors import SetupError
from oddsift_cli.processes import start_web_server
from support import QUEUE


def test_the_private_redis_is_owner_only_and_durable(redis_server, redis):
    assert stat.S_IMODE(redis_server.socket.stat().st_mode) == 0o600
    assert stat.S_IMODE(redis_server.socket.parent.stat().st_mode) == 0o700
    expected = {"port": "0", "appendonly": "yes", "appendfsync": "always"}
    assert redis.config_get(*expected) == expected


def test_a_port_conflict_fails_before_the_web_server_starts(redis_server, tmp_path):
    log = tmp_path / "web.log"
    with (
        socket.create_server(("127.0.0.1", 0)) as occupied,
        pytest.raises(SetupError, match="Address already in use"),
        start_web_server(redis_server.url, QUEUE, log, port=occupied.getsockname()[1]),
    ):
        pass
    assert not log.exists()


def test_a_web_server_that_exits_at_startup_raises_with_its_log(tmp_path):
    with (
        pytest.raises(SetupError, match=r"web failed to start:\n.*URL is malformed"),
        start_web_server("malformed", QUEUE, tmp_path / "web.log"),
    ):
        pass
