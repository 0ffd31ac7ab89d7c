import fcntl
import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import torch
from hypothesis import settings
from msgspec.structs import asdict
from redis import Redis

from oddsift import Client, Detector
from oddsift.artifacts.model_directory import read_model, write_model
from oddsift.errors import SetupError
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import publish_model
from oddsift.schema.model_input import TableInput
from oddsift_cli.demo.sample import load_sample
from oddsift_cli.processes import build_queue_command, start_private_redis, start_process
from oddsift_trainer.config.preset_loader import load_training_config
from oddsift_trainer.train import train_model
from oddsift_worker.claims import ClaimManager
from worker_probe import find_worker

pytest.register_assert_rewrite("support")
from queue_support import build_large_result_batch, open_named_queue  # noqa: E402
from support import (  # noqa: E402
    PART_COLUMNS,
    QUEUE,
    ROOT,
    drain_queue,
    generate_parts,
    require_dependency,
    wait_until,
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # A developer's ODDSIFT_* variables must not point a test at their Redis.
    for name in [name for name in os.environ if name.startswith("ODDSIFT_")]:
        del os.environ[name]
    # Scores are bit-identical only on one device. test_gpu.py compares across devices.
    os.environ["ODDSIFT_DEVICE"] = "cpu"
    # Tests run in parallel, and busy-waiting threads on a shared core slow training tenfold.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def sample():
    arrays = load_sample()
    for array in arrays.values():
        array.flags.writeable = False
    return arrays


@pytest.fixture(scope="session")
def digits(sample):
    return sample["test_images"]


@pytest.fixture(scope="session")
def labels(sample):
    return sample["test_labels"]


@pytest.fixture(scope="session")
def clothes(sample):
    return sample["clothes_images"]


@pytest.fixture(scope="session")
def model(sample, tmp_path_factory, worker_id):
    """The xdist workers share one training, since their base directories have one parent."""
    base_directory = tmp_path_factory.getbasetemp()
    directory = (base_directory if worker_id == "master" else base_directory.parent) / "digit-model"
    with directory.with_suffix(".lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not directory.exists():
            images, labels = sample["train_images"], sample["train_labels"]
            write_model(train_model(images, labels, epochs=25, device="cpu"), directory)
    return read_model(directory)


@pytest.fixture(scope="session")
def color_model():
    """Differs from MNIST in every respect: string labels, color, and 12 x 8 pixels."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 60, (600, 8, 12, 3), np.uint8)
    images[:300, :, :6, 0] += 180
    images[300:, :4, :, 2] += 180
    return train_model(images, ["=red"] * 300 + ["blå"] * 300, epochs=20, device="cpu")


@pytest.fixture(scope="session")
def table_model():
    rows, kinds = generate_parts(2000, seed=0)
    return train_model(rows, kinds, input_spec=TableInput(PART_COLUMNS, "kind"), device="cpu")


@pytest.fixture(scope="session")
def model_directory(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained") / "model"
    write_model(model, directory)
    return directory


@pytest.fixture(scope="session")
def detector(model_directory):
    return Detector.load(model_directory, device="cpu")


@pytest.fixture
def load_config(tmp_path):
    def load_text(text, preset=None):
        (tmp_path / "config.yaml").write_bytes(text.encode())
        return load_training_config(preset, tmp_path / "config.yaml")

    return load_text


@pytest.fixture
def redis_settings():
    """Extra arguments for redis-server, which a test can set by `parametrize`."""
    return ()


@pytest.fixture
def redis_server(redis_settings):
    with start_private_redis(*redis_settings) as private_redis:
        yield private_redis


@pytest.fixture
def redis(redis_server):
    with Redis.from_url(redis_server.url) as connection:
        yield connection


@pytest.fixture
def queue(redis_server):
    return RedisQueue(redis_server.url, QUEUE)


@pytest.fixture
def client(redis_server, queue, model):
    """A client of a queue with `model` published."""
    publish_model(queue, model)
    queue.redis.close()  # Its model-sized query buffer would count toward Redis's memory usage.
    with Client(redis_server.url) as queue_client:
        yield queue_client


@dataclass
class RunningWorker:
    """`name` and `metrics_url` are None if the worker exited before it was seen in the status."""

    process: subprocess.Popen
    log: Path
    name: str | None = None
    metrics_url: str | None = None

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log.read_text())


def wait_for_registration(child, url, prefix):
    """Return the worker's status fields, or an empty dict if it has already exited."""
    pid = child.process.pid
    if prefix:  # `url` may be reachable only in the network namespace that `prefix` enters.
        probe = [sys.executable, ROOT / "tests" / "worker_probe.py", url, QUEUE, str(pid)]
        return json.loads(subprocess.check_output([*prefix, *probe], timeout=60))
    queue = RedisQueue(url, QUEUE)
    with queue.redis:
        try:
            return asdict(child.wait_until_ready(lambda: find_worker(queue, pid)))
        except SetupError:
            # A burst or faulty worker can register and exit between two polls.
            if child.process.poll() is None:
                raise
            print(child.log.read_text())  # pytest shows it if the test fails.
            return {}


@pytest.fixture
def start_worker(redis_server, tmp_path):
    """A `faulty` worker injects the faults that jobs' sources name: see faulty_worker.py.

    A `prefix` command must exec its arguments, so that the worker keeps the pid.
    """
    worker_indices = count()
    with ExitStack() as stack:

        def start_and_wait(*options, url=redis_server.url, faulty=False, prefix=()):
            log = tmp_path / f"worker-{next(worker_indices)}.log"
            command = build_queue_command("worker", url, QUEUE, *options)
            if faulty:
                command[1:4] = [str(ROOT / "tests" / "faulty_worker.py")]
            child = stack.enter_context(start_process([*prefix, *command], log))
            stack.callback(child.process.kill)
            # A proxy's socket is next to the server's. Polls bypass it, to trigger no fault.
            is_server_or_proxy = (
                Path(unquote(urlsplit(url).path)).parent == redis_server.socket.parent
            )
            fields = wait_for_registration(
                child, redis_server.url if is_server_or_proxy else url, prefix
            )
            return RunningWorker(child.process, log, fields.get("name"), fields.get("metrics_url"))

        yield start_and_wait


@pytest.fixture
def claim_manager(queue):
    return ClaimManager(queue, "tester", "rq:worker:tester", result_ttl=60)


@pytest.fixture
def drain_jobs(claim_manager, detector):
    """Process all queued jobs in this process, which avoids a worker's startup time."""

    def process_jobs(detector=detector):
        drain_queue(claim_manager, detector)

    return process_jobs


@pytest.fixture
def open_queue(redis_server, model, detector):
    return partial(open_named_queue, redis_server, model, detector)


@pytest.fixture
def large_result_batch(detector, digits):
    return build_large_result_batch(detector, digits)


@pytest.fixture
def worker(client, start_worker):
    return start_worker()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # GPU machines don't have it.

    executable = shutil.which("chromium") or shutil.which("google-chrome")
    require_dependency(executable, "Chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable) as chromium,
    ):
        yield chromium
