"""Measures the time and memory of one job at a size limit, in which every image is an outlier."""

import math
import re
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from redis import Redis

from oddsift import Batch, Client, InputError, defaults
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import publish_model
from oddsift.schema.limits import MAX_IMAGES, MAX_PIXEL_BYTES, MAX_TEXT_BYTES
from oddsift.schema.model_input import TableInput
from oddsift.schema.stored_model import StoredModel
from oddsift_cli.processes import build_queue_command, start_private_redis, start_process
from oddsift_trainer.train import train_model

MIB = 1 << 20
MAX_COMMAND_MS, MAX_REDIS_RATIO, MAX_WORKER_MB = 250, 1.5, 1000
# Runs in a separate process, so that the latencies exclude waiting for the producer's GIL.
_PING_PROGRAM = """
import sys, time, redis
connection = redis.Redis.from_url(sys.argv[1])
while True:
    start_time = time.perf_counter()
    connection.ping()
    print(time.perf_counter() - start_time, flush=True)
    time.sleep(0.005)
"""


class JobMetrics(NamedTuple):
    seconds: float
    max_command_ms: float
    max_ping_ms: float
    maxmemory_mib: int
    used_memory_ratio: float
    """Both ratios divide a peak of Redis by `maxmemory`."""
    resident_memory_ratio: float
    worker_peak_mb: float


def run_study(options, report):
    rows = {}
    for name, model, batch in _create_cases(options.model):
        metrics = _measure_job(model, batch)
        rows[name] = [*map(format, metrics, (".1f", ".0f", ".0f", ",", ".2f", ".2f", ".0f"))]
        redis_ratio = max(metrics.used_memory_ratio, metrics.resident_memory_ratio)
        for quantity, value, maximum in (
            ("longest command", metrics.max_command_ms, MAX_COMMAND_MS),
            ("Redis peak ÷ maxmemory", redis_ratio, MAX_REDIS_RATIO),
            ("worker peak memory", metrics.worker_peak_mb, MAX_WORKER_MB),
        ):
            report.check_target(f"{quantity} for {name}", value, maximum=maximum)
    headings = ["seconds", "longest command, ms", "longest ping, ms", "`maxmemory`, MiB"]
    headings += ["used ÷ `maxmemory`", "resident ÷ `maxmemory`", "worker, MB"]
    report.print_table("one job", headings, rows)


def _create_cases(model):
    rng = np.random.default_rng(0)

    def create_sources(total_bytes, source_count):
        return [rng.bytes(total_bytes // source_count // 2 - 2).hex() for _ in range(source_count)]

    blank_images = np.zeros((MAX_IMAGES, 784), np.uint8)
    yield "100,000 blank digits", model, Batch(blank_images)
    sources = create_sources(8 * MIB, MAX_IMAGES)
    yield "the same, with the largest inline result", model, Batch(blank_images, sources=sources)
    noise = rng.random((MAX_PIXEL_BYTES // (784 * 4), 784), np.float32)
    yield "256 MiB of float noise", model, Batch(noise)
    light_input = replace(model.manifest.input, background="light")
    light_model = StoredModel(replace(model.manifest, input=light_input), model.weights)
    sources = create_sources(MAX_TEXT_BYTES, len(noise))
    yield "the same, with 64 MiB of sources", light_model, Batch(noise, sources=sources)

    images = rng.integers(0, 40, (600, 64, 64, 3), np.uint8)
    noise = rng.integers(0, 256, (MAX_PIXEL_BYTES // images[0].size, 64, 64, 3), np.uint8)
    color_model = train_model(images, preset="default", epochs=1, device="cpu")
    yield "256 MiB of 64x64 color noise", color_model, Batch(noise)
    column_count = 335
    table_input = TableInput(tuple(f"column {index}" for index in range(column_count)))
    table_model = train_model(
        rng.random((600, column_count)), input_spec=table_input, epochs=1, device="cpu"
    )
    yield "256 MiB of measurements", table_model, Batch(9 + rng.random((MAX_IMAGES, column_count)))


def _measure_job(model, batch):
    with (
        start_private_redis("--maxmemory", "64mb", "--slowlog-max-len", "10000") as server,
        Redis.from_url(server.url) as redis,
        Client(server.url) as client,
    ):
        publish_model(RedisQueue(server.url, defaults.QUEUE), model, force=True)
        limit_mib = _find_min_maxmemory(client, batch, len(model.weights))
        redis.config_set("maxmemory", limit_mib * MIB)
        command = build_queue_command("worker", server.url, defaults.QUEUE, "--device", "cpu")
        ping_log = server.socket.with_name("ping.log")
        with start_process(command, server.socket.with_name("worker.log")) as worker:
            worker.wait_until_ready(lambda: any(status.model for status in client.status().workers))
            redis.slowlog_reset()
            with start_process([sys.executable, "-c", _PING_PROGRAM, server.url], ping_log):
                start_time = time.perf_counter()
                verdicts = client.result(client.submit_many([batch])[0], timeout=300)
                seconds = time.perf_counter() - start_time
            worker_bytes = _read_peak_bytes(worker.process)
        is_complete = client.status().outliers == verdicts.outlier.sum() == len(batch.images)
        if not (is_complete and verdicts.sources == batch.sources):
            sys.exit("the job's outliers or sources are incomplete")
        command_us = max([entry["duration"] for entry in redis.slowlog_get(10_000)], default=0)
        return JobMetrics(
            seconds=seconds,
            max_command_ms=command_us / 1000,
            max_ping_ms=1000 * np.loadtxt(ping_log).max(),
            maxmemory_mib=limit_mib,
            used_memory_ratio=redis.info("memory")["used_memory_peak"] / MIB / limit_mib,
            resident_memory_ratio=_read_peak_bytes(server.server.process) / MIB / limit_mib,
            worker_peak_mb=worker_bytes / 1e6,
        )


def _find_min_maxmemory(client, batch, model_bytes):
    """Return the smallest `maxmemory` in MiB that admits `batch`, from its rejection at 64 MiB."""
    try:
        client.submit_many([batch])
    except InputError as error:
        required_mib = float(re.search(r"may take ([\d.]+) MiB", str(error))[1])
        return math.ceil((required_mib + 1.25 * model_bytes / MIB + 6) / 0.8)
    sys.exit("Redis accepted the batch with a maxmemory of 64 MiB; expected an InputError")


def _read_peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1])
