"""Keeps the published model loaded in a worker."""

import logging
import math
import time

import torch

from oddsift.errors import ModelError
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import fetch_manifest, fetch_model
from oddsift.runtime.cost import measure_row_seconds
from oddsift.runtime.detector import Detector
from oddsift.runtime.devices import select_device
from oddsift.utils.allocator import trim_heap
from oddsift_worker.metrics import Metrics

log = logging.getLogger(__name__)

# A failed load is retried: the model may be republished intact, or GPU memory may become free.
_RETRY_SECONDS = 3


class ModelManager:
    def __init__(self, queue: RedisQueue, device: str, metrics: Metrics) -> None:
        self._queue, self._metrics = queue, metrics
        self.device = select_device(device)
        self.detector: Detector | None = None
        self.row_seconds = math.inf
        """The time that `detector` takes to score one row."""
        self.can_score = False
        self.known_version = ""
        """The published version that was last tried, whether or not it loaded."""
        self._failed_at: float | None = None

    @property
    def is_retry_due(self) -> bool:
        return self._failed_at is not None and time.monotonic() > self._failed_at + _RETRY_SECONDS

    def record_scoring_time(self, row_count: int, seconds: float) -> None:
        """Correct an estimate that was measured while the machine was busy."""
        if row_count:
            self.row_seconds = min(self.row_seconds, seconds / row_count)

    def reload_model(self, version: str) -> None:
        try:
            self.detector = self._load_detector(version)
        except (ModelError, MemoryError, torch.OutOfMemoryError) as error:
            self.can_score = self._can_substitute_for(version)
            if version != self.known_version:
                fallback = self.detector if self.can_score else None
                action = f"keeping model {fallback.version}" if fallback else "claiming no jobs"
                log.error("can't load model %s, so %s: %s", version, action, error)
            self._failed_at = time.monotonic()
        else:
            self.can_score, self._failed_at = self.detector is not None, None
            trim_heap()
        self.known_version = version
        self._metrics.set_load_failed(self._failed_at is not None)

    def _load_detector(self, version: str) -> Detector | None:
        if not version:
            self._metrics.clear_model()
            return None
        model = fetch_model(self._queue, version)
        detector = Detector(model, str(self.device))
        detector.warm_up()
        self.row_seconds = measure_row_seconds(detector)
        self._metrics.set_model(detector, model)
        log.info(
            "serving model %s on %s, at about %.3f ms a row",
            *(detector.version, detector.device, 1000 * self.row_seconds),
        )
        return detector

    def _can_substitute_for(self, version: str) -> bool:
        """False if the loaded model would fail jobs that a worker with `version` can score."""
        if self.detector is None:
            return False
        try:
            return self.detector.manifest.can_replace(fetch_manifest(self._queue, version))
        except ModelError:
            return True  # No client can create jobs for a model with an unreadable manifest.
