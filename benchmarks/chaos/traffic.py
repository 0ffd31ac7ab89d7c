"""The producers and the consumer of a chaos run, which use only the public `Client` API."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from oddsift import Batch, Client, OddsiftError, RedisUnavailableError

IMAGES_PER_JOB = (1, 1, 1, 1, 8, 32, 32, 256, 1024, 4096)
TIMEOUT_SECONDS = 300


@dataclass
class JobRecord:
    """A job's input, as indices into the image pool, and its outcome."""

    image_indices: np.ndarray
    is_labeled: bool
    job_id: str | None = None
    verdicts: object = None
    error: OddsiftError | None = None
    is_result_deleted: bool = False


def plan_bursts(rng, pool_size, total_image_count, burst_count):
    """Return `burst_count` lists of jobs of mixed sizes, with `total_image_count` images in all."""
    bursts = []
    for remaining_count in np.diff(np.linspace(0, total_image_count, burst_count + 1).astype(int)):
        burst = []
        while remaining_count:
            image_count = min(rng.choice(IMAGES_PER_JOB), remaining_count)
            image_indices = rng.integers(pool_size, size=image_count)
            burst.append(JobRecord(image_indices, is_labeled=rng.random() < 0.5))
            remaining_count -= image_count
        bursts.append(burst)
    return bursts


class TrafficGenerator:
    def __init__(self, url, images, labels):
        self._client, self._images, self._labels = Client(url), images, labels
        self._pool = ThreadPoolExecutor(64)
        self._stop_event = threading.Event()
        self._producers = []
        self.delivered_ids = set()
        self._consumer = self._pool.submit(self._consume_outliers)

    def send_burst(self, burst_index, jobs):
        """Send `jobs` in a background thread. `burst_index` selects one of three methods."""
        send_jobs = (self._submit_jobs, self._submit_jobs_twice, self._stream_jobs)[burst_index % 3]
        self._producers.append(self._pool.submit(send_jobs, burst_index, jobs))

    def send_large_job(self, job):
        self._producers.append(self._pool.submit(self._submit_jobs, None, [job]))

    def wait_for_completion(self):
        try:
            for producer in self._producers:
                producer.result()
        finally:
            self._stop_event.set()
        self._consumer.result()

    def _build_batch(self, job):
        labels = self._labels[job.image_indices] if job.is_labeled else None
        return Batch(self._images[job.image_indices], labels, job_id=job.job_id)

    def _submit_jobs(self, _burst_index, jobs):
        job_ids = self._client.submit_many(map(self._build_batch, jobs), timeout=TIMEOUT_SECONDS)
        for job, job_id in zip(jobs, job_ids, strict=True):
            job.job_id = job_id
            try:
                job.verdicts = self._client.result(job_id, TIMEOUT_SECONDS)
            except OddsiftError as error:
                job.error = error

    def _submit_jobs_twice(self, burst_index, jobs):
        """Simulate a producer that restarts and resubmits every job with the same id."""
        for index, job in enumerate(jobs):
            job.job_id = f"burst-{burst_index}-{index}"
        self._client.submit_many(map(self._build_batch, jobs), timeout=TIMEOUT_SECONDS)
        self._submit_jobs(burst_index, jobs)

    def _stream_jobs(self, _burst_index, jobs):
        results = self._client.stream(map(self._build_batch, jobs), timeout=TIMEOUT_SECONDS)
        try:
            for job, verdicts in zip(jobs, results, strict=True):
                job.job_id, job.verdicts, job.is_result_deleted = verdicts.job_id, verdicts, True
        except OddsiftError as error:
            next(job for job in jobs if job.verdicts is None).error = error

    def _consume_outliers(self):
        while not self._stop_event.is_set() or self._client.status().groups[0].unacknowledged:
            self._read_outliers()
        self._read_outliers()

    def _read_outliers(self):
        with suppress(RedisUnavailableError):  # An outage can last longer than the 2 s timeout.
            outliers = self._client.outliers("chaos", timeout=2, redeliver_after=5)
            while page := list(islice(outliers, 64)):
                self.delivered_ids.update(outlier.id for outlier in page)
                self._client.ack(page)
