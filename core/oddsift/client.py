"""The queue client for producers and consumers. It never imports torch."""

import logging
from collections.abc import Generator, Iterable
from functools import partial
from typing import TYPE_CHECKING, Self

from oddsift import defaults
from oddsift.errors import InputError, ModelError
from oddsift.queue.collect import DefaultTimeout, collect_results, mark_result_read
from oddsift.queue.connection import RedisQueue
from oddsift.queue.outliers import Outlier, acknowledge_outliers, read_outliers, validate_redelivery
from oddsift.queue.retry import retry_on_disconnect
from oddsift.queue.status import QueueStatus, read_status
from oddsift.queue.stream import JobStream
from oddsift.queue.submit import Submitter, reject_single_batch, validate_result_ttl
from oddsift.schema.batch import Batch, Images, Sources
from oddsift.schema.images import Pixels
from oddsift.schema.labels import Labels
from oddsift.schema.manifest import Manifest
from oddsift.schema.verdicts import Verdicts

if TYPE_CHECKING:
    from oddsift.imaging.preparation import Picture

log = logging.getLogger(__name__)

_RESULT_TIMEOUT, _STREAM_TIMEOUT = DefaultTimeout(30), DefaultTimeout(60)


class Client:
    """Timeouts are in seconds, and None waits indefinitely. Threads may share one client."""

    def __init__(
        self,
        url: str = defaults.REDIS_URL,
        queue: str = defaults.QUEUE,
        *,
        allow_volatile_redis: bool = False,
    ) -> None:
        """`allow_volatile_redis` submits even to a Redis that can lose accepted jobs."""
        self._queue = RedisQueue(url, queue)
        self._submitter = Submitter(self._queue, allow_volatile_redis)
        self._missed_counts: dict[str, int] = {}

    def prepare(self, pictures: "Picture | Iterable[Picture]") -> Pixels:
        """Convert paths, encoded bytes or Pillow images to model input, one image per page."""
        from oddsift.imaging.preparation import prepare_images  # Lazy: it loads Pillow.

        if (manifest := self.manifest()) is None:
            raise ModelError("prepare() needs a published model: run `oddsift publish DIR`")
        return prepare_images(pictures, manifest.input)

    def submit(
        self,
        images: Images,
        labels: Labels = None,
        sources: Sources = None,
        job_id: str | None = None,
        *,
        timeout: float | None = 30,
        result_ttl: float | None = None,
    ) -> str:
        """Enqueue one batch and return its RQ job id.

        `timeout` bounds the wait for Redis or for memory. `result_ttl` overrides the worker's.
        """
        batch = Batch(images, labels, sources, job_id)
        return self.submit_many([batch], timeout=timeout, result_ttl=result_ttl)[0]

    def submit_many(
        self,
        batches: Iterable[Batch | Images],
        *,
        timeout: float | None = 30,
        result_ttl: float | None = None,
    ) -> list[str]:
        """Enqueue a job per batch, in few round trips. All are validated before any is sent."""
        reject_single_batch(batches)
        ttl_seconds = validate_result_ttl(result_ttl)
        jobs = []
        try:
            for job in self._submitter.encode_batches(batches, timeout):
                jobs.append(job)
        except InputError as error:
            error.add_note(f"This is batch {len(jobs)}. Nothing was submitted.")
            raise
        return self._submitter.enqueue_jobs(jobs, timeout, result_ttl=ttl_seconds)

    def result(self, job_id: str, timeout: float | None = _RESULT_TIMEOUT) -> Verdicts:
        """Wait for a job's verdicts. They can be read again until new work needs their memory."""
        (verdicts,) = collect_results(self._queue, [job_id], timeout)
        mark_result_read(self._queue, job_id)
        return verdicts

    def stream(
        self,
        batches: Iterable[Batch | Images],
        *,
        in_flight: int = 64,
        timeout: float | None = _STREAM_TIMEOUT,
        result_ttl: float | None = None,
    ) -> Generator[Verdicts, None, None]:
        """Yield each batch's verdicts in order, and free each result once it is consumed."""
        reject_single_batch(batches)
        if in_flight < 1:
            raise InputError(f"in_flight must be at least 1, not {in_flight}")
        ttl_seconds = validate_result_ttl(result_ttl)
        stream = JobStream(self._queue, self._submitter, in_flight, timeout, ttl_seconds)
        return stream.score_batches(batches)

    def outliers(
        self,
        group: str = "default",
        *,
        timeout: float | None = None,
        redeliver_after: float | None = 30,
    ) -> Generator[Outlier, None, None]:
        """Yield flagged images, oldest first, until none has arrived for `timeout`.

        Every group receives every outlier, and a group's readers share them. An outlier that is not
        acknowledged within `redeliver_after` is redelivered. None disables redelivery.
        """
        if not isinstance(group, str):
            raise InputError(f"group must be a string, not {group!r}")
        redelivery_seconds = validate_redelivery(redeliver_after)
        return read_outliers(self._queue, group, timeout, redelivery_seconds, self._log_missed)

    def _log_missed(self, group: str, missed_count: int) -> None:
        if self._missed_counts.get(group) != missed_count:
            self._missed_counts[group] = missed_count
            log.warning(
                "consumer group %r missed %d outliers of queue %s, which were deleted before its "
                "first read",
                *(group, missed_count, self._queue.name),
            )

    def ack(self, outliers: Iterable[Outlier]) -> None:
        """Acknowledge `outliers` in batches, with one Redis disk write per batch."""
        acknowledge_outliers(outliers)

    def manifest(self) -> Manifest | None:
        """Return the published model's classes, input shape, thresholds and version."""
        return retry_on_disconnect(self._queue, self._submitter.get_manifest)

    def status(self) -> QueueStatus:
        return retry_on_disconnect(self._queue, partial(read_status, self._queue))

    def close(self) -> None:
        self._queue.redis.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
