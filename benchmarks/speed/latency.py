"""Measures the round-trip latency of one image, when idle and at 70% of each system's capacity."""

import multiprocessing
import random
import time
from contextlib import ExitStack, contextmanager

import numpy as np

from benchmarks.speed.queues import OddsiftSystem, RqSystem, create_batches

LOAD_FRACTION = 0.7
LOAD_DURATION_SECONDS = 4
IDLE_SAMPLE_COUNT = 300
PRODUCER_INTERVAL_SECONDS = 0.005


def run_study(options, report):
    # Each system, and the number of jobs with which to measure its capacity.
    systems = {
        "oddsift": (OddsiftSystem(options.model, "--device", "cpu"), 30_000),
        "RQ `SimpleWorker`": (RqSystem("SimpleWorker", thread_count=1), 400),
    }
    idle_ms, loaded_ms, job_rates = ({name: [] for name in systems} for _ in range(3))
    for _ in range(options.rounds):
        with ExitStack() as stack:
            for system, _ in systems.values():
                stack.enter_context(system.start_server("always"))
                stack.enter_context(system.start_workers())
            # Interleave the systems, because fsync latency varies from second to second.
            for index in range(IDLE_SAMPLE_COUNT):
                for name, (system, _) in systems.items():
                    idle_ms[name].append(_measure_latency_ms(system, options.digits[index]))
        for name, (system, job_count) in systems.items():
            with system.start_server("always"):
                jobs = create_batches(options.digits, 1, job_count)
                job_rates[name].append(LOAD_FRACTION * system.measure_end_to_end_rate(jobs))
            with (
                system.start_server("always"),
                system.start_workers(),
                _start_producer(system, options.digits, job_rates[name][-1]),
            ):
                deadline = time.monotonic() + LOAD_DURATION_SECONDS
                while time.monotonic() < deadline:
                    image = random.choice(options.digits)
                    loaded_ms[name].append(_measure_latency_ms(system, image))
    rows = {
        name: [
            *(
                f"{milliseconds:.1f}"
                for latencies in (idle_ms, loaded_ms)
                for milliseconds in np.percentile(latencies[name], (50, 99))
            ),
            f"{np.median(job_rates[name]):,.0f}",
        ]
        for name in systems
    }
    headings = ("idle, p50", "p99", "loaded, p50", "p99", "load, jobs/s")
    report.print_table("milliseconds", headings, rows)
    oddsift_ms, baseline_ms = map(np.median, idle_ms.values())
    report.check_target("idle latency ÷ SimpleWorker's", oddsift_ms / baseline_ms, maximum=1)


def _measure_latency_ms(system, image):
    time.sleep(random.uniform(0.005, 0.015))  # Let the worker block on the queue again.
    start_time = time.perf_counter()
    system.score_job(image[None])
    return 1000 * (time.perf_counter() - start_time)


@contextmanager
def _start_producer(system, digits, jobs_per_second):
    """Generate open-loop load: the rate doesn't depend on the worker's progress."""

    def produce_jobs():
        start_time, sent_count = time.monotonic(), 0
        while True:
            time.sleep(PRODUCER_INTERVAL_SECONDS)
            due_count = int((time.monotonic() - start_time) * jobs_per_second)
            if due_count > sent_count:
                indices = np.arange(sent_count, due_count) % len(digits)
                system.enqueue_jobs(list(digits[indices, None]))
            sent_count = due_count

    process = multiprocessing.get_context("fork").Process(target=produce_jobs, daemon=True)
    process.start()
    try:
        yield
        assert process.is_alive()
    finally:
        process.kill()
        process.join()
