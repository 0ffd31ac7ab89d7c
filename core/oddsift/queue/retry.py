"""Deadlines, retries with backoff when Redis is unavailable or full, and blocking reads."""

import logging
import math
import time
from collections.abc import Callable
from numbers import Real
from typing import TypeVar

from oddsift.errors import InputError, OddsiftError, OverloadedError, RedisUnavailableError
from oddsift.queue.connection import RedisQueue

log = logging.getLogger(__name__)

T = TypeVar("T")

# Below the socket timeout. It also bounds the delay in detecting events that add no stream entry,
# such as a canceled job or an overdue outlier.
_MAX_BLOCK_SECONDS = 1.0
# Retry a lost connection for at least this many seconds, even if `timeout` is shorter.
_MIN_RETRY_SECONDS = 1.0
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.02, 0.5


def compute_deadline(timeout: float | None) -> float:
    if timeout is None:
        return math.inf
    if not isinstance(timeout, Real) or math.isnan(timeout):
        raise InputError(f"timeout must be a number of seconds, or None, not {timeout!r}")
    return time.monotonic() + timeout


class _Backoff:
    """Exponential backoff, which logs one warning after `_MIN_RETRY_SECONDS`."""

    def __init__(self) -> None:
        self._started_at, self._has_logged = time.monotonic(), False

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._started_at

    def delay_retry(self, cause: OddsiftError) -> None:
        if self.elapsed_seconds > _MIN_RETRY_SECONDS and not self._has_logged:
            log.warning("%s; trying again", cause)
            self._has_logged = True
        time.sleep(min(max(self.elapsed_seconds / 2, _MIN_BACKOFF_SECONDS), _MAX_BACKOFF_SECONDS))


def retry_on_disconnect(
    queue: RedisQueue, action: Callable[[], T], deadline: float | Callable[[], float] = 0
) -> T:
    """Retry the idempotent `action` until Redis replies or `deadline` passes.

    If Redis has never replied, `deadline` is ignored, because the URL is probably wrong.
    """
    backoff = None
    while True:
        try:
            return action()
        except RedisUnavailableError as error:
            backoff = backoff or _Backoff()
            is_expired = time.monotonic() >= (deadline() if callable(deadline) else deadline)
            is_final = is_expired or not queue.has_answered
            if is_final and backoff.elapsed_seconds > _MIN_RETRY_SECONDS:
                raise
            backoff.delay_retry(error)


def retry_on_overload(action: Callable[[], T], timeout: float | None) -> T:
    deadline, backoff = compute_deadline(timeout), _Backoff()
    while True:
        try:
            return action()
        except OverloadedError as error:
            if time.monotonic() >= deadline:
                raise
            backoff.delay_retry(error)


def wait_for_entry(
    queue: RedisQueue, stream: str, after_id: bytes, deadline: float
) -> dict[bytes, bytes] | None:
    """Block briefly for a newer entry. Return its fields, {} if none, or None after `deadline`."""
    remaining = min(deadline - time.monotonic(), _MAX_BLOCK_SECONDS)
    if remaining <= 0:
        return None
    try:
        with queue.translate_errors() as redis:
            streams = redis.xread({stream: after_id}, count=1, block=math.ceil(remaining * 1000))
    except RedisUnavailableError:
        time.sleep(_MIN_BACKOFF_SECONDS)  # The caller's next poll waits for Redis, or raises.
        return {}
    return dict(streams[0][1][0][1]) if streams else {}
