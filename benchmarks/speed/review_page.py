"""Measures the review page's response time, by the number of stored outliers."""

import statistics
import time
import urllib.request

import numpy as np

from oddsift import Client
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import publish_model
from oddsift_cli.processes import (
    build_queue_command,
    start_private_redis,
    start_process,
    start_web_server,
)

OUTLIER_COUNTS = (1_000, 100_000, 1_000_000)
PAGE_PATHS = {
    "newest first": "",
    "by score": "?sort=score",
    "one class by score, a late page": "?sort=score&class=8&start=1&score=3",
}
OTHER_PATHS = {"live statistics": "live", "`/metrics`": "metrics", "CSV export": "outliers.csv"}


def run_study(options, report):
    columns = [_time_endpoints(options, outlier_count) for outlier_count in OUTLIER_COUNTS]
    rows = {name: [f"{1000 * column[name]:,.0f}" for column in columns] for name in columns[0]}
    headings = [f"{outlier_count:,}" for outlier_count in OUTLIER_COUNTS]
    report.print_table("milliseconds, by outliers stored", headings, rows)
    page_seconds = [columns[1][name] for name in PAGE_PATHS]
    report.check_target("response time with 100,000 outliers", page_seconds, maximum=0.2)


def _time_endpoints(options, outlier_count):
    with start_private_redis("--maxmemory", "8gb") as redis, Client(redis.url) as client:
        publish_model(RedisQueue(redis.url, "oddsift"), options.model)

        worker_command = build_queue_command("worker", redis.url, "oddsift")
        with (
            start_process(worker_command, redis.socket.with_name("worker.log")),
            start_web_server(redis.url, "oddsift", redis.socket.with_name("web.log")) as url,
        ):
            outlier_images = np.resize(options.sample["clothes_images"], (1000, 28, 28))
            for _ in client.stream([outlier_images] * (outlier_count // len(outlier_images))):
                pass
            return {"first request, which builds the index": _time_request(url)} | {
                name: statistics.median(_time_request(url + path) for _ in range(options.rounds))
                for name, path in (PAGE_PATHS | OTHER_PATHS).items()
            }


def _time_request(url):
    start_time = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        response.read()
    return time.perf_counter() - start_time
