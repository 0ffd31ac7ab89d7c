"""A request to stop the worker, which all of its threads check."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from oddsift.errors import RedisUnavailableError
from oddsift.queue.connection import RedisQueue
from oddsift.queue.retry import retry_on_disconnect
from oddsift_worker.claims import LEASE_SECONDS

T = TypeVar("T")

# Kubernetes and docker-compose.yml kill a worker 30 s after SIGTERM, which counts as a crash.
STOP_GRACE_SECONDS = 20


class StopRequest:
    def __init__(self, queue: RedisQueue) -> None:
        self._queue = queue
        self.requested_at = math.inf

    @property
    def is_requested(self) -> bool:
        return self.requested_at < math.inf

    @property
    def is_scoring_canceled(self) -> bool:
        return time.monotonic() > self.requested_at + STOP_GRACE_SECONDS

    def request_stop(self) -> None:
        self.requested_at = time.monotonic()

    def get_commit_deadline(self) -> float:
        """A stopping worker retries a commit only while its lease may still be valid."""
        return self.requested_at + LEASE_SECONDS

    def retry_until_stopped(self, action: Callable[[], T], default: T) -> T:
        """Retry `action` while Redis is unavailable. Return `default` once a stop is requested."""
        with suppress(RedisUnavailableError):
            return retry_on_disconnect(self._queue, action, lambda: self.requested_at)
        return default
