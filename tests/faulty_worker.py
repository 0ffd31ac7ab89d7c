"""The `oddsift` command, with a worker that injects the faults named in a job's `sources`."""

import ctypes
import os
import re
import signal
import time
from contextlib import contextmanager

from oddsift import Detector
from oddsift_cli.main import main
from oddsift_worker import limits, shutdown, worker
from oddsift_worker.claims import LEASE_SECONDS, ClaimManager
from oddsift_worker.watchdog import Watchdog


def raise_cuda_error():
    raise RuntimeError("CUDA error: an illegal memory access was encountered")


FAULTS = {
    "kill": lambda: signal.raise_signal(signal.SIGKILL),
    "freeze": lambda: signal.raise_signal(signal.SIGSTOP),
    "sigterm": lambda: os.kill(os.getpid(), signal.SIGTERM),
    # Delivered to the calling thread, so that it doesn't wake the main thread.
    "thread-sigterm": lambda: (time.sleep(0.5), signal.raise_signal(signal.SIGTERM)),
    "raise": raise_cuda_error,
    "delay": lambda: time.sleep(2),
    "exceed-lease": lambda: time.sleep(LEASE_SECONDS + 2),
    "hang": lambda: time.sleep(3600),
    "hang-with-gil": lambda: ctypes.PyDLL(None).sleep(3600),
}


def inject_faults(phase, jobs):
    """A source such as `kill@scoring` names a fault and its phase."""
    sources = b"".join(job.sources for job in jobs).decode()
    for fault in re.findall(rf"([a-z-]+)@{phase}\b", sources):
        print(f"{fault} at {phase}, among {len(jobs)} jobs", flush=True)
        FAULTS[fault]()


original_claim_jobs, original_commit = ClaimManager.claim_jobs, ClaimManager.commit_outcomes
original_monitor, original_score_rows = Watchdog.monitor_slice, Detector.score_rows
first_slices = {}  # A claim can have several slices, and only its first injects the faults.


def claim_with_faults(*arguments):
    claim = original_claim_jobs(*arguments)
    inject_faults("claimed", claim.jobs)
    return claim


@contextmanager
def monitor_with_faults(watchdog, claim):
    with original_monitor(watchdog, claim):
        if first_slices.setdefault(claim.token, marker := object()) is marker:
            inject_faults("scoring", claim.jobs)
        yield


def score_with_delay(detector, rows, claimed):
    detector.max_batch_rows = 1
    time.sleep(float(os.environ["ROW_SECONDS"]) * len(rows))
    return original_score_rows(detector, rows, claimed)


def commit_with_faults(claims, claim, *arguments):
    inject_faults("scored", claim.jobs)
    lost_ids = original_commit(claims, claim, *arguments)
    inject_faults("committed", claim.jobs)
    return lost_ids


ClaimManager.claim_jobs, ClaimManager.commit_outcomes = claim_with_faults, commit_with_faults
Watchdog.monitor_slice = monitor_with_faults
if os.environ.get("ROW_SECONDS"):  # Simulates a slow model, without its CPU time.
    Detector.score_rows = score_with_delay
    shutdown.STOP_GRACE_SECONDS = 1
if os.environ.get("USE_GPU_LIMITS"):
    worker.get_claim_limits = lambda *_: limits.GPU_LIMITS
    compute_sizes = limits.ClaimLimits.compute_sizes
    limits.ClaimLimits.compute_sizes = lambda self, spec, *_: compute_sizes(self, spec, 2**16, 1e-7)
main()
