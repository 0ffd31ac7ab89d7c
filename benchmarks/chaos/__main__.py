"""Submits jobs while injecting faults into the workers and Redis, then audits every job.

Exits with 1 if a result or outlier is lost, duplicated or incorrect, a valid job fails, or a worker
exits unexpectedly. docs/benchmarks.md gives the method.
"""

import math
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.chaos.audit import audit_jobs
from benchmarks.chaos.cluster import QUEUE, UNEXPECTED_EXITS, Cluster
from benchmarks.chaos.traffic import JobRecord, TrafficGenerator, plan_bursts
from benchmarks.models import create_model_parser, load_or_train_model, lower_thresholds
from oddsift import Detector
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import publish_model, roll_back_model
from oddsift_cli.demo.sample import load_sample
from oddsift_worker.claims import LEASE_SECONDS

# The image pool ends with this many Fashion-MNIST images.
POOL_OUTLIER_COUNT = 40


def plan_faults(rng, worker_kill_count, redis_kill_count):
    faults = ["kill worker"] * worker_kill_count + ["kill Redis"] * redis_kill_count
    faults += ["SIGTERM", "disconnect"] * math.ceil(worker_kill_count / 10)
    faults += ["SIGSTOP"] * (worker_kill_count // 25)
    return rng.permutation(faults).tolist()


def plan_large_jobs(rng, faults, job_count, images_per_job, pool_size):
    """Map a fault's index to a job of outliers, and the job's phase in which to inject it."""
    worker_kill_indices, redis_kill_indices = (
        [index for index, fault in enumerate(faults) if fault == name]
        for name in ("kill worker", "kill Redis")
    )
    redis_kill_indices = redis_kill_indices[: job_count // 3]
    worker_kill_indices = rng.choice(
        worker_kill_indices, job_count - len(redis_kill_indices), replace=False
    ).tolist()
    phases = [
        *zip(worker_kill_indices, cycle(["flushing", "staging"])),
        *zip(redis_kill_indices, cycle(["uploading", "flushing", "staging"])),
    ]
    indices_by_job = rng.integers(
        pool_size - POOL_OUTLIER_COUNT, pool_size, (job_count, images_per_job)
    )
    return {
        index: (JobRecord(image_indices, is_labeled=False, job_id=f"large-{index}"), phase)
        for (index, phase), image_indices in zip(phases, indices_by_job, strict=True)
    }


def select_target_worker(cluster, workers, rng):
    """Return the name of a worker that holds a claim, or of any worker after 1 s without one."""
    deadline = time.monotonic() + 1
    while (
        not (busy_names := cluster.get_claim_holders() & workers.keys())
        and time.monotonic() < deadline
    ):
        time.sleep(0.001)
    time.sleep(rng.uniform(0, 0.01))  # Randomize the point in the claim at which the fault occurs.
    return min(busy_names or workers)


def inject_fault(fault, cluster, workers, rng, worker_name=None):
    if worker_name not in workers:
        worker_name = select_target_worker(cluster, workers, rng)
    worker = workers[worker_name]
    outage_seconds = rng.uniform(0, 3)
    match fault:
        case "kill worker":
            cluster.kill_worker(worker)
        case "SIGTERM":
            cluster.terminate_worker(worker)
        case "SIGSTOP":
            cluster.pause_worker(worker, LEASE_SECONDS + 2)
        case "disconnect":
            cluster.disconnect_clients()
        case "kill Redis":
            cluster.kill_redis(outage_seconds)


def run_chaos_test(options, model, images, labels, directory):
    rng = np.random.default_rng(options.seed)
    faults = plan_faults(rng, options.worker_kills, options.redis_kills)
    bursts = plan_bursts(rng, len(images), options.images, len(faults))
    large_jobs = plan_large_jobs(
        rng, faults, options.large_jobs, options.large_job_images, len(images)
    )
    models = [model, lower_thresholds(model)]
    expected_verdicts = {
        (variant.manifest.version, is_labeled): Detector(variant, "cpu").score(images, job_labels)
        for variant in models
        for is_labeled, job_labels in ((True, labels), (False, None))
    }

    with Cluster(directory, worker_count=2) as cluster:
        queue = RedisQueue(cluster.url, QUEUE)
        publish_model(queue, model)
        swaps = cycle([lambda: publish_model(queue, models[1]), lambda: roll_back_model(queue)])

        def swap_model():
            next(swaps)()
            cluster.event_counts["model swaps"] += 1

        traffic = TrafficGenerator(cluster.url, images, labels)
        try:
            for index, (fault, burst) in enumerate(zip(faults, bursts, strict=True)):
                workers = cluster.ensure_workers()
                traffic.send_burst(index, burst)
                if index % 4 == 3:
                    swap_model()
                target_name = None
                if index in large_jobs:
                    job, phase = large_jobs[index]
                    traffic.send_large_job(job)
                    target_name = cluster.wait_for_phase(job.job_id, phase)
                inject_fault(fault, cluster, workers, rng, target_name)
                if target_name:  # The worker that reclaims the large job then has another model.
                    swap_model()
                print(f"{index + 1}/{len(faults)} {fault}", file=sys.stderr)
            cluster.ensure_workers()
        finally:
            traffic.wait_for_completion()
        jobs = [job for burst in bursts for job in burst]
        jobs += [job for job, _ in large_jobs.values()]
        violations, outlier_count = audit_jobs(
            cluster.redis, cluster.keys, jobs, traffic.delivered_ids, expected_verdicts, images
        )

    violations[UNEXPECTED_EXITS] = cluster.event_counts.pop(UNEXPECTED_EXITS, 0)
    image_count = sum(len(job.image_indices) for job in jobs)
    totals = {"images": image_count, "jobs": len(jobs), "outliers": outlier_count}
    events = sorted(cluster.event_counts.items())
    for name, total in [*totals.items(), *events, *violations.items()]:
        print(f"{total:>9,} {name}")
    for error in {str(job.error) for job in jobs if job.error}:
        print(error, file=sys.stderr)
    return int(any(violations.values()))


def main():
    parser = create_model_parser(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--images", type=int, default=1_000_000)
    parser.add_argument("--worker-kills", type=int, default=100)
    parser.add_argument("--redis-kills", type=int, default=10)
    parser.add_argument("--large-jobs", type=int, default=9, help="in addition to --images")
    parser.add_argument("--large-job-images", type=int, default=100_000)
    options = parser.parse_args()

    sample = load_sample()
    model = load_or_train_model(options.model, sample)
    outliers = sample["clothes_images"][:POOL_OUTLIER_COUNT]
    images = np.concatenate([sample["test_images"], outliers])
    labels = np.concatenate([sample["test_labels"], np.zeros(len(outliers), int)])
    with tempfile.TemporaryDirectory(prefix="oddsift-") as directory:
        return run_chaos_test(options, model, images, labels, Path(directory))


if __name__ == "__main__":
    sys.exit(main())
