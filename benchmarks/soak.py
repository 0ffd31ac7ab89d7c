"""Measures the memory of a worker and of Redis under ten minutes of full load.

Exits with 1 if the worker's memory grows or exceeds its limit, or if Redis exceeds `maxmemory`.
docs/benchmarks.md gives the method and the figures.
"""

import itertools
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.models import create_model_parser, load_or_train_model, lower_thresholds
from oddsift import Client, OverloadedError, defaults
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import publish_model
from oddsift_cli.demo.sample import load_sample
from oddsift_cli.processes import build_queue_command, start_private_redis, start_process

MIB = 1 << 20
MAXMEMORY_BYTES = 256 * MIB
PERIOD_COUNT = 10
PUBLISH_INTERVAL_SECONDS = 20
MAX_IMAGES_PER_JOB = 8192
MAX_GROWTH_RATIO = 1.05
MAX_WORKER_MB = 600


def generate_batches(images, seed, stop_event):
    """Yield batches of log-uniform size, of which 20% are float32."""
    rng = np.random.default_rng(seed)
    while not stop_event.is_set():
        batch = images[rng.integers(len(images), size=int(MAX_IMAGES_PER_JOB ** rng.random()))]
        yield batch / np.float32(255) if rng.random() < 0.2 else batch


def stream_batches(client, batches):
    return sum(map(len, client.stream(batches, in_flight=8, timeout=None)))


def submit_batches(client, batches):
    """Submit without reading results, so that only the memory budget applies backpressure."""
    return sum(len(batch) for batch in batches if client.submit(batch, timeout=None))


def submit_invalid_jobs(queue, stop_event):
    """Enqueue five jobs per second whose payload is one byte shorter than their header says."""
    header = '{"format":1,"shape":[100,28,28],"dtype":"uint8"}'
    for index in itertools.count():
        if stop_event.wait(0.2):
            break
        with suppress(OverloadedError):
            queue.run_script("enqueue", f"bad-{index}", header, "", "", bytes(78_399))


def read_resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize()


def sample_memory(queue, model, worker_pid, duration_seconds):
    """Return a (worker MiB, Redis MiB) row per second, while periodically publishing a model."""
    samples = []
    for second in range(duration_seconds):
        if second % PUBLISH_INTERVAL_SECONDS == PUBLISH_INTERVAL_SECONDS - 1:
            publish_model(queue, lower_thresholds(model, 1 - second / 100_000))
        time.sleep(1)
        samples.append((read_resident_bytes(worker_pid), queue.redis.info("memory")["used_memory"]))
    return np.array(samples) / MIB


def main():
    parser = create_model_parser(__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    options = parser.parse_args()
    sample = load_sample()
    model, stop_event = load_or_train_model(options.model, sample), threading.Event()
    images = np.concatenate([sample["test_images"], sample["clothes_images"][:40]])

    with (
        start_private_redis("--maxmemory", str(MAXMEMORY_BYTES)) as server,
        ThreadPoolExecutor(3) as pool,
    ):
        queue, client = RedisQueue(server.url, defaults.QUEUE), Client(server.url)
        publish_model(queue, model)
        command = build_queue_command("worker", server.url, defaults.QUEUE, "--result-ttl", "10")
        with start_process(command, server.socket.with_name("worker.log")) as worker:
            producers = [
                pool.submit(send_batches, client, generate_batches(images, seed, stop_event))
                for seed, send_batches in enumerate((stream_batches, submit_batches))
            ]
            invalid_job_producer = pool.submit(submit_invalid_jobs, queue, stop_event)
            try:
                samples = sample_memory(queue, model, worker.process.pid, options.seconds)
            finally:
                stop_event.set()
            image_count = sum(producer.result() for producer in producers)
            invalid_job_producer.result()
        status = client.status()
        redis_peak_bytes = queue.redis.info("memory")["used_memory_peak"]

    print("| period | worker MiB, median | max | Redis MiB, median | max |")
    print("|--:|--:|--:|--:|--:|")
    periods = np.array_split(samples, PERIOD_COUNT)
    medians = np.array([np.median(period, 0) for period in periods])
    for number, (median, period) in enumerate(zip(medians, periods, strict=True), 1):
        peak = period.max(0)
        print(f"| {number} | {median[0]:.0f} | {peak[0]:.0f} | {median[1]:.0f} | {peak[1]:.0f} |")
    # The first two periods are excluded as the allocator's warm-up.
    growth_ratio = medians[-3:, 0].mean() / medians[2:5, 0].mean()
    worker_peak_mb = np.max(samples, 0)[0] * MIB / 1e6
    print(
        f"\n{image_count:,} images, {status.failed:,} failed jobs retained, "
        f"{status.outliers_dropped:,} outliers dropped unread\n"
        f"worker growth: x{growth_ratio:.3f} from periods 3-5 to 8-10 (limit x{MAX_GROWTH_RATIO})\n"
        f"worker peak: {worker_peak_mb:.0f} MB (limit {MAX_WORKER_MB} MB)\n"
        f"Redis peak: {redis_peak_bytes / MIB:.0f} MiB (maxmemory {MAXMEMORY_BYTES / MIB:.0f} MiB)"
    )
    return int(
        growth_ratio > MAX_GROWTH_RATIO
        or worker_peak_mb > MAX_WORKER_MB
        or redis_peak_bytes > MAXMEMORY_BYTES
    )


if __name__ == "__main__":
    sys.exit(main())
