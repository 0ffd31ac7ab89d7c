"""A worker's Prometheus metrics, which docs/monitoring.md lists."""

import threading
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from oddsift.queue.status import compute_wait_seconds
from oddsift.runtime.detector import Detector
from oddsift.schema.stored_model import StoredModel
from oddsift_worker.baseline import Baseline
from oddsift_worker.batching import DecodedClaim
from oddsift_worker.scoring import ScoredClaim

_SCORE_BUCKETS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.25, 1.5, 2, 3, 5, 10)
_ROW_BUCKETS = tuple(4**power for power in range(9))
_SECONDS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class ArrayHistogram(Collector):
    """Observes an array at once. `prometheus_client.Histogram` would cost more than scoring."""

    def __init__(self, name: str, help_text: str, bounds: Sequence[float], queue_name: str) -> None:
        self._name, self._help_text, self._queue_name = name, help_text, queue_name
        self._bounds = np.array([*bounds, np.inf])
        self._counts = np.zeros(len(self._bounds))
        self._sum = 0.0
        self._lock = threading.Lock()

    def observe_values(self, values: ArrayLike) -> None:
        array = np.asarray(values, np.float64).ravel()
        counts = np.bincount(self._bounds.searchsorted(array), minlength=len(self._bounds))
        self.add_counts(counts, array.sum())

    def add_counts(self, counts: NDArray[np.integer | np.floating], total: float) -> None:
        with self._lock:
            self._counts += counts
            self._sum += total

    def collect(self) -> Iterable[HistogramMetricFamily]:
        with self._lock:
            cumulative, total = self._counts.cumsum().round().tolist(), self._sum
        family = HistogramMetricFamily(self._name, self._help_text, labels=["queue"])
        bounds = map(floatToGoString, self._bounds)
        family.add_metric([self._queue_name], list(zip(bounds, cumulative, strict=True)), total)
        return [family]


class Metrics:
    def __init__(self, queue_name: str) -> None:
        self._queue_name = queue_name
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def add_counter(name: str, help_text: str, *labels: str) -> Counter:
            return Counter(name, help_text, ["queue", *labels], registry=registry)

        def add_gauge(name: str, help_text: str, *labels: str) -> Gauge:
            return Gauge(name, help_text, ["queue", *labels], registry=registry)

        def add_histogram(name: str, help_text: str, bounds: Sequence[float]) -> ArrayHistogram:
            registry.register(histogram := ArrayHistogram(name, help_text, bounds, queue_name))
            return histogram

        self._baseline: Baseline | None = None
        self._images = add_counter("oddsift_images_scored", "Images scored.", "label")
        self._outliers = add_counter("oddsift_outliers", "Images flagged as outliers.", "label")
        self._jobs = add_counter("oddsift_jobs", "Jobs that this worker processed.", "outcome")
        self._scores = add_histogram("oddsift_score", "Scores; outliers exceed 1.", _SCORE_BUCKETS)
        self._expected_scores = add_histogram(
            "oddsift_expected_score", "Scores expected from calibration.", _SCORE_BUCKETS
        )
        self._calibration_images = add_gauge(
            "oddsift_calibration_images", "Images that set the thresholds.", "label"
        )
        self._target_rates = add_gauge("oddsift_false_alarm_rate", "Target rate.", "label")
        self._job_rows = add_histogram("oddsift_job_size_images", "Images per job.", _ROW_BUCKETS)
        self._batch_rows = add_histogram(
            "oddsift_batch_size_images", "Images per scoring batch.", _ROW_BUCKETS
        )
        self._wait_seconds = add_histogram(
            "oddsift_queue_wait_seconds", "A job's time from submit to claim.", _SECONDS_BUCKETS
        )
        self._scoring_seconds = add_histogram(
            "oddsift_scoring_seconds", "Time to score one slice.", _SECONDS_BUCKETS
        )
        self._requeued_jobs = add_counter(
            "oddsift_jobs_requeued", "Jobs that this worker requeued after their lease expired."
        ).labels(queue_name)
        self._dropped_outliers = add_counter(
            "oddsift_outliers_dropped", "Unread outliers dropped while no consumer group existed."
        ).labels(queue_name)
        self._model_info = add_gauge(
            "oddsift_model_info", "The model that this worker serves.", "version", "device"
        )
        self._load_failed = add_gauge(
            "oddsift_model_load_failed", "1 while this worker can't load the published model."
        ).labels(queue_name)
        # A series first scraped at 1 has an increase() of 0, so each is initialized to zero.
        for outcome in ("finished", "failed", "superseded"):
            self._jobs.labels(queue_name, outcome)

    def set_model(self, detector: Detector, model: StoredModel) -> None:
        self._baseline = baseline = Baseline(model, _SCORE_BUCKETS)
        self.clear_model()
        queue_name, manifest = self._queue_name, detector.manifest
        for label, image_count in zip(manifest.classes, baseline.calibration_counts, strict=True):
            self._images.labels(queue_name, label)
            self._outliers.labels(queue_name, label)
            self._calibration_images.labels(queue_name, label).set(image_count)
            self._target_rates.labels(queue_name, label).set(manifest.get_false_alarm_rate(label))
        self._model_info.labels(queue_name, detector.version, detector.device).set(1)

    def clear_model(self) -> None:
        for gauge in (self._model_info, self._calibration_images, self._target_rates):
            gauge.clear()

    def set_load_failed(self, has_failed: bool) -> None:
        self._load_failed.set(has_failed)

    def record_maintenance(self, requeued_job_count: int, dropped_outlier_count: int) -> None:
        self._requeued_jobs.inc(requeued_job_count)
        self._dropped_outliers.inc(dropped_outlier_count)

    def record_commit(
        self, decoded: DecodedClaim, scored: ScoredClaim, lost_ids: set[bytes]
    ) -> None:
        """Skip lost jobs, which another worker counts, and repeated jobs, which were counted."""
        claim, skipped_ids = decoded.claim, lost_ids | decoded.repeated_ids
        baseline, labels = self._baseline, decoded.manifest.classes
        assert baseline is not None  # The model changes only while no claim is in flight.
        for batch, batch_verdicts in zip(decoded.batches, scored.verdicts, strict=True):
            job_mask = np.array([job.id not in skipped_ids for job in batch.jobs])
            row_mask = job_mask.repeat(batch.row_counts)
            image_counts, outlier_counts = (
                baseline.count_rows(batch_verdicts.label[mask], batch.claimed_indices[mask])
                for mask in (row_mask, row_mask & batch_verdicts.outlier)
            )
            for counter, counts in ((self._images, image_counts), (self._outliers, outlier_counts)):
                for label, row_count in zip(labels, counts.sum(1).tolist(), strict=True):
                    if row_count:
                        counter.labels(self._queue_name, label).inc(row_count)
            self._scores.observe_values(batch_verdicts.score[row_mask])
            self._expected_scores.add_counts(*baseline.predict_histogram(image_counts))
            self._job_rows.observe_values(np.array(batch.row_counts)[job_mask])
            self._batch_rows.observe_values(len(batch_verdicts))
        wait_seconds = (
            compute_wait_seconds(job.enqueued_at, claim.claimed_at)
            for job in claim.jobs
            if job.id not in skipped_ids
        )
        self._wait_seconds.observe_values([wait for wait in wait_seconds if wait is not None])
        self._scoring_seconds.observe_values(scored.slice_seconds)
        self._jobs.labels(self._queue_name, "failed").inc(len(decoded.failures.keys() - lost_ids))
        self._jobs.labels(self._queue_name, "superseded").inc(len(lost_ids))
        finished_count = len(claim.jobs) - len(skipped_ids | decoded.failures.keys())
        self._jobs.labels(self._queue_name, "finished").inc(finished_count)
