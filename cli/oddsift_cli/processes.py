"""Child processes that terminate with the parent: a private Redis, workers and the web server."""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from itertools import product
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from oddsift import defaults
from oddsift.errors import RedisUnavailableError, SetupError
from oddsift.queue.connection import RedisQueue
from oddsift.queue.server import MIN_REDIS_VERSION
from oddsift_server.listener import bind_listener

T = TypeVar("T")

_PR_SET_PDEATHSIG = 1
_START_TIMEOUT_SECONDS = 60
_STOP_TIMEOUT_SECONDS = 5

REDIS_SETTINGS = (
    *("--appendonly", "yes", "--appendfsync", "always", "--save", ""),
    *("--maxmemory-policy", "noeviction"),
    # Each result is a stream, whose first node otherwise allocates 4 KB.
    *("--stream-node-max-bytes", "256"),
)


@dataclass(frozen=True)
class ChildProcess:
    process: subprocess.Popen[bytes]
    log: Path

    def wait_until_ready(self, probe: Callable[[], T | None]) -> T:
        """Return the first truthy result of `probe`. On exit or timeout, raise with the log."""
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            if result := probe():
                return result
            time.sleep(0.02)
        raise SetupError(f"{self.log.stem} failed to start:\n{self.log.read_text()[-2000:]}")


@contextmanager
def start_process(
    command: Sequence[str], log: Path, pass_fds: Sequence[int] = ()
) -> Iterator[ChildProcess]:
    # Linux kills the child even if the parent gets SIGKILL.
    set_parent_death_signal = (
        partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGKILL))
        if sys.platform == "linux"
        else None
    )
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Only the parent gets Ctrl-C, and stops children in order.
            preexec_fn=set_parent_death_signal,
            pass_fds=pass_fds,
        )
    try:
        yield ChildProcess(process, log)
    finally:
        try:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_TIMEOUT_SECONDS)
        finally:
            process.kill()
            process.wait()


def find_redis_server() -> str:
    """Return the first server executable on PATH of MIN_REDIS_VERSION or later."""
    for directory, name in product(os.get_exec_path(), ("redis-server", "valkey-server")):
        if server := shutil.which(name, path=directory):
            banner = subprocess.run([server, "--version"], capture_output=True, text=True).stdout
            match = re.search(r" v=(\d+)\.", banner)
            if match and int(match[1]) >= MIN_REDIS_VERSION:
                return server
    raise SetupError(
        f"no redis-server or valkey-server of version {MIN_REDIS_VERSION} or later on PATH: "
        "run `apt install redis-server`, `brew install redis` or "
        "`conda install -c conda-forge redis-server`"
    )


@dataclass(frozen=True)
class PrivateRedis:
    url: str
    socket: Path
    server: ChildProcess


@contextmanager
def start_redis(directory: Path, *settings: str) -> Iterator[PrivateRedis]:
    """Start a durable Redis on an owner-only Unix socket, by default with no TCP port."""
    socket = directory / "redis.sock"
    command = [find_redis_server(), "--port", "0", "--dir", str(directory), *REDIS_SETTINGS]
    command += ["--unixsocket", str(socket), "--unixsocketperm", "600", *settings]
    url = f"unix://{quote(str(socket))}"
    probe = RedisQueue(url, "probe")

    def is_ready() -> bool:
        with suppress(RedisUnavailableError), probe.translate_errors() as redis:
            return bool(redis.ping())  # PING fails while Redis loads its data.
        return False

    with start_process(command, directory / "redis-server.log") as server, probe.redis:
        server.wait_until_ready(lambda: socket.exists() and is_ready())
        yield PrivateRedis(url, socket, server)


@contextmanager
def start_private_redis(*settings: str) -> Iterator[PrivateRedis]:
    with (
        tempfile.TemporaryDirectory(prefix="oddsift-") as directory,
        start_redis(Path(directory), *settings) as redis,
    ):
        yield redis


def build_queue_command(name: str, url: str, queue: str, *options: str) -> list[str]:
    # -P prevents modules in the working directory from shadowing installed ones.
    program = [sys.executable, "-P", "-m", "oddsift_cli"]
    return [*program, name, "--redis", url, "--queue", queue, *options]


@contextmanager
def start_web_server(
    url: str, queue: str, log: Path, *options: str, port: int = 0
) -> Iterator[str]:
    """Run `oddsift web` on a loopback socket that it inherits, and yield its root URL."""
    with ExitStack() as stack:
        # The parent closes its descriptor, so that a request fails at once if the child exits.
        with bind_listener(defaults.HOST, port, loopback_only=True) as listener:
            port, descriptor = listener.getsockname()[1], listener.fileno()
            command = build_queue_command("web", url, queue, f"--socket-fd={descriptor}", *options)
            child = stack.enter_context(start_process(command, log, [descriptor]))
        child.wait_until_ready(lambda: _is_healthy(port))
        yield f"http://{defaults.HOST}:{port}/"


def _is_healthy(port: int) -> bool:
    connection = HTTPConnection(defaults.HOST, port, _START_TIMEOUT_SECONDS)
    with suppress(OSError), closing(connection):
        connection.request("GET", "/healthz")
        return connection.getresponse().status == 200
    return False
