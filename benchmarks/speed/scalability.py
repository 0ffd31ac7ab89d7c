"""Measures scaling limits: worker count, Redis CPU time, queue throughput and backlog length."""

import time
from functools import partial
from pathlib import Path

from rq import suspension

from benchmarks.report import format_with_range
from benchmarks.resource_usage import measure_command
from benchmarks.speed.comparison import compute_median_ratio, measure_interleaved
from benchmarks.speed.queues import OddsiftSystem, create_batches
from benchmarks.speed.throughput import BATCH_SIZES, ODDSIFT_JOB_COUNTS

HEADINGS = [f"{batch_size:,}" for batch_size in BATCH_SIZES]
SHORT_BACKLOG_JOBS, LONG_BACKLOG_JOBS = 50_000, 1_000_000


def run_workers_study(options, report):
    def measure_rate(system, worker_count, batch_size):
        job_count = ODDSIFT_JOB_COUNTS[batch_size] * (2 if batch_size > 1 else 1)
        jobs = create_batches(options.digits, batch_size, job_count)
        with system.start_server("always"), system.start_workers(worker_count):
            suspension.suspend(system.redis)
            job_ids = system.enqueue_jobs(jobs)
            suspension.resume(system.redis)
            # The registry also contains the warm-up job.
            while system.redis.zcard(system.queue.finished_job_registry.key) <= len(job_ids):
                time.sleep(0.1)
            return batch_size * len(jobs) / system.get_processing_seconds(job_ids)

    real_system = OddsiftSystem(options.model, "--device", "cpu")
    stub_path = Path(__file__).with_name("stub_scorer.py")
    stub_system = OddsiftSystem(options.model, "--device", "cpu", script_path=stub_path)
    cases = {
        f"{worker_count} worker{'s' * (worker_count > 1)}": (real_system, worker_count)
        for worker_count in options.workers
    }
    cases["1 worker with a stub scorer"] = (stub_system, 1)
    columns = [
        measure_interleaved(
            {name: {"": partial(measure_rate, *case, batch_size)} for name, case in cases.items()},
            options.rounds,
        )
        for batch_size in BATCH_SIZES
    ]
    rows = {name: [format_with_range(rates[name]) for rates in columns] for name in cases}
    report.print_table("images/s, by images per job", HEADINGS, rows)


def run_costs_study(options, report):
    system, columns = OddsiftSystem(options.model, "--device", "cpu"), []
    for batch_size in BATCH_SIZES:
        jobs = create_batches(options.digits, batch_size, ODDSIFT_JOB_COUNTS[batch_size])
        with system.start_server("always"):
            cpu_at_start = system.get_redis_cpu_seconds()
            system.enqueue_jobs(jobs)
            cpu_after_enqueue = system.get_redis_cpu_seconds()
            worker_peak_mb = measure_command(system.build_worker_command("--burst")).peak_mb
            drain_seconds = system.get_redis_cpu_seconds() - cpu_after_enqueue
        with system.start_server("always"), system.start_workers():
            cpu_before_stream = system.get_redis_cpu_seconds()
            system.score_jobs(jobs)
            stream_seconds = system.get_redis_cpu_seconds() - cpu_before_stream
        enqueue_us, drain_us, stream_us = (
            1e6 * seconds / len(jobs)
            for seconds in (cpu_after_enqueue - cpu_at_start, drain_seconds, stream_seconds)
        )
        columns.append(
            {
                "Redis µs per job: enqueue": f"{enqueue_us:,.0f}",
                "claim and commit": f"{drain_us:,.0f}",
                "total, with `stream`": f"{stream_us:,.0f}",
                "Redis µs per image, with `stream`": f"{stream_us / batch_size:.2f}",
                "worker, MB": f"{worker_peak_mb:.0f}",
            }
        )
        report.check_target("worker peak memory", worker_peak_mb, maximum=600)
    rows = {name: [column[name] for column in columns] for name in columns[0]}
    report.print_table("costs, by images per job", HEADINGS, rows)


def run_backlog_study(options, report):
    def measure_rate(job_count, rewrite_percentage=100):
        with OddsiftSystem(options.model, "--device", "cpu").start_server("always") as system:
            system.redis.config_set("auto-aof-rewrite-percentage", rewrite_percentage)
            return system.measure_drain_rate(create_batches(options.digits, 1, job_count))

    short_name, long_name = f"{SHORT_BACKLOG_JOBS:,}", f"{LONG_BACKLOG_JOBS:,}"
    measurements = {
        short_name: {"": partial(measure_rate, SHORT_BACKLOG_JOBS)},
        long_name: {"": partial(measure_rate, LONG_BACKLOG_JOBS)},
        f"{long_name}, without AOF rewrites": {"": partial(measure_rate, LONG_BACKLOG_JOBS, 0)},
    }
    rates = measure_interleaved(measurements, options.rounds)
    rows = {"jobs/s": map(format_with_range, rates.values())}
    report.print_table("one-image jobs queued", rates, rows)
    ratio = compute_median_ratio(rates, long_name, short_name)
    report.check_target("drain rate, long ÷ short backlog", ratio, minimum=0.9)
