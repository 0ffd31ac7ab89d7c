"""Detects a slice of a claim whose scoring exceeds the timeout."""

import faulthandler
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from oddsift_worker.claims import Claim

# Time for the maintenance thread to requeue the jobs and log the cause.
_GRACE_SECONDS = 5


class Watchdog:
    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self._start_times: dict[tuple[bytes, int], float] = {}  # by claim token and thread
        self._lock = threading.Lock()

    @contextmanager
    def monitor_slice(self, claim: Claim) -> Iterator[None]:
        key = claim.token, threading.get_ident()
        with self._lock:
            self._start_times[key] = time.monotonic()
            self._reset_exit_timer()
        try:
            yield
        finally:
            with self._lock:
                del self._start_times[key]
                self._reset_exit_timer()

    def find_overdue_token(self) -> bytes | None:
        with self._lock:
            for (token, _), started_at in self._start_times.items():
                if time.monotonic() - started_at > self.timeout_seconds:
                    return token
        return None

    def _reset_exit_timer(self) -> None:
        """This timer runs in C, so it terminates the process even if no Python thread can run."""
        if self._start_times:
            faulthandler.dump_traceback_later(self.timeout_seconds + _GRACE_SECONDS, exit=True)
        else:
            faulthandler.cancel_dump_traceback_later()
