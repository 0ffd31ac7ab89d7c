"""Redis's wall clock steps back by an hour."""

import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from oddsift_cli.processes import start_private_redis
from oddsift_worker.claims import ClaimManager
from support import ROOT, require_dependency

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD")


@pytest.fixture
def redis_server(tmp_path):
    require_dependency(shutil.which("cc"), "a C compiler")
    library, source = tmp_path / "clock_offset.so", ROOT / "tests" / "clock_offset.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_PRELOAD", str(library))
        patch.setenv("CLOCK_FILE", str(tmp_path / "clock"))
        with start_private_redis() as private_server:
            patch.undo()
            yield private_server


@pytest.fixture
def step_clock_back(redis, tmp_path):
    def apply_offset():
        (tmp_path / "clock").write_bytes(bytes(3600))
        assert time.time() - redis.time()[0] > 3599

    return apply_offset


def test_crashed_workers_jobs_are_requeued_after_one_lease(
    client, claim_manager, queue, detector, digits, monkeypatch, step_clock_back
):
    monkeypatch.setattr("oddsift_worker.claims.LEASE_SECONDS", 1)
    client.submit(digits[0])
    claim_manager.claim_jobs(detector.version)
    queue.run_script("register", "rq:worker:tester", 1, "metrics_url", "")
    step_clock_back()
    survivor = ClaimManager(queue, "survivor", "rq:worker:survivor", result_ttl=60)
    assert survivor.renew_leases() == 0
    time.sleep(1.1)
    assert (survivor.renew_leases(), client.status().workers) == (1, [])


def test_unacknowledged_outliers_are_redelivered_on_time(client, drain_jobs, step_clock_back):
    client.submit(np.zeros((5000, 784), np.uint8))  # more than one script call resets
    drain_jobs()
    pending_ids = {outlier.id for outlier in client.outliers("review", timeout=0)}
    step_clock_back()
    for outlier in client.outliers("review", timeout=2, redeliver_after=0.5):
        pending_ids.discard(outlier.id)
        outlier.ack()
        if not pending_ids:
            break
    assert not pending_ids


def test_running_worker_continues_scoring(client, worker, digits, step_clock_back):
    client.result(client.submit(digits[0]))
    step_clock_back()
    assert len(client.result(client.submit(digits), timeout=10)) == len(digits)
    assert [status.name for status in client.status().workers] == [worker.name]
