"""Queue-level metrics, listed in docs/monitoring.md.

If workers exported them, sums would count them repeatedly, and they would vanish with the workers.
"""

import logging
from collections.abc import Iterator, Mapping

from flask import Response
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from oddsift.errors import OddsiftError
from oddsift.queue.connection import RedisQueue
from oddsift.queue.status import read_status

log = logging.getLogger(__name__)


class QueueCollector(Collector):
    def __init__(self, queue: RedisQueue) -> None:
        self._queue = queue

    def render_metrics(self) -> Response:
        return Response(generate_latest(self), content_type=CONTENT_TYPE_PLAIN_0_0_4)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauge, labeled_gauge = self._create_gauge, self._create_labeled_gauge
        try:
            status = read_status(self._queue)
        except OddsiftError as error:
            log.warning("%s", error)
            status = None
        yield gauge("redis_up", "1 if Redis is available.", status is not None)
        if status is None:
            return
        yield gauge("queue_depth", "Queued jobs.", status.queued)
        yield gauge("oldest_job_age_seconds", "Age of the next queued job.", status.longest_wait)
        yield gauge("started_jobs", "Jobs claimed by workers.", status.started)
        yield gauge("failed_jobs", "Retained failed jobs.", status.failed)
        yield gauge("workers", "Registered workers.", len(status.workers))
        yield gauge("stored_outliers", "Entries of the outlier stream.", status.outliers)
        yield gauge("dropped_outliers", "Total outliers dropped unread.", status.outliers_dropped)
        used_bytes = status.memory.total - status.evictable_bytes
        yield gauge("memory_used_bytes", "Non-evictable memory within the budget.", used_bytes)
        yield gauge("memory_evictable_bytes", "Memory of read data.", status.evictable_bytes)
        yield gauge("memory_budget_bytes", "Usage at which submits block.", status.memory.budget)
        published = {status.model: 1} if status.model else {}
        yield labeled_gauge("version", "published_model_info", "The model to serve.", published)
        lags = {group.name: group.unread + group.unacknowledged for group in status.groups}
        yield labeled_gauge("group", "consumer_lag_outliers", "Unread or unacknowledged.", lags)
        ages = {group.name: group.seconds_behind for group in status.groups}
        yield labeled_gauge("group", "consumer_lag_seconds", "Oldest pending outlier's age.", ages)

    def _create_gauge(self, name: str, help_text: str, value: float) -> GaugeMetricFamily:
        family = GaugeMetricFamily(f"oddsift_{name}", help_text, labels=["queue"])
        family.add_metric([self._queue.name], value)
        return family

    def _create_labeled_gauge(
        self, label: str, name: str, help_text: str, values: Mapping[str, float]
    ) -> GaugeMetricFamily:
        family = GaugeMetricFamily(f"oddsift_{name}", help_text, labels=["queue", label])
        for label_value, value in values.items():
            family.add_metric([self._queue.name, label_value], value)
        return family
