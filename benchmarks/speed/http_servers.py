"""Load-tests the baseline model servers with wrk, which uses little of the CPU that they share."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

from benchmarks.speed.queues import build_baseline_command
from oddsift_cli.processes import start_process

WARMUP_SECONDS, DURATION_SECONDS = 1, 3


def measure_server_rate(
    program, batch, *, worker_count, thread_count, max_batch_images, use_zmq=False
):
    """Return images per second. The server may merge requests up to `max_batch_images`."""
    max_batch_requests = max(max_batch_images // len(batch), 1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}/score"
    command = build_baseline_command(
        program,
        thread_count,
        worker_count=worker_count,
        max_batch_requests=max_batch_requests,
        port=port,
        use_zmq=int(use_zmq),
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        start_process(command, Path(directory, f"{program}.log")) as server,
    ):
        try:
            response = server.wait_until_ready(lambda: _post_request(url, batch.tobytes()))
            if len(response) != 4 * len(batch):
                sys.exit(f"{program} returned {response[:200]!r}; expected {4 * len(batch)} bytes")
            # Enough requests in flight to fill each worker's current batch and its next one.
            connection_count = min(
                max(2 * worker_count * max_batch_requests, 2 * worker_count + 2), 900
            )
            _run_wrk(url, batch, connection_count, WARMUP_SECONDS, Path(directory))
            request_rate = _run_wrk(url, batch, connection_count, DURATION_SECONDS, Path(directory))
            return len(batch) * request_rate
        finally:
            os.killpg(server.process.pid, signal.SIGKILL)


def _post_request(url, body):
    """Return the response body, or None if the request fails."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(url, body, {"Content-Type": "application/octet-stream"})
    with suppress(OSError), opener.open(request, timeout=30) as response:
        return response.read()


def _run_wrk(url, batch, connection_count, seconds, directory):
    """Return completed requests per second."""
    (directory / "body").write_bytes(batch.tobytes())
    (directory / "post.lua").write_text(
        'wrk.method, wrk.body = "POST", io.open("body", "rb"):read("*a")\n'
        'wrk.headers["Content-Type"] = "application/octet-stream"\n'
    )
    command = ["wrk", "-t1", f"-c{connection_count}", f"-d{seconds}s", "--timeout", "30s"]
    output = subprocess.check_output([*command, "-s", "post.lua", url], cwd=directory, text=True)
    if "Non-2xx" in output:
        sys.exit(f"{url} returned HTTP errors:\n{output}")
    return float(re.search(r"Requests/sec:\s*([\d.]+)", output)[1])
