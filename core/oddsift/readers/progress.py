"""Logs read progress, and counts the rows read and the inputs skipped."""

import logging
import time

from oddsift.errors import InputError
from oddsift.utils.text import escape_control_characters

log = logging.getLogger(__name__)

_FIRST_REPORT_SECONDS, _REPORT_INTERVAL_SECONDS = 3, 5


class ReadProgress:
    def __init__(self) -> None:
        self.read_count = self.skipped_count = 0
        self._next_report_time = time.monotonic() + _FIRST_REPORT_SECONDS

    def report_error(self, error: InputError) -> None:
        self.skipped_count += 1
        log.error("%s", escape_control_characters(str(error)))

    def report_fraction(self, task: str, fraction: float) -> None:
        """Log a line, since output rows on the same terminal would corrupt a progress bar."""
        if (now := time.monotonic()) >= self._next_report_time:
            log.info("%s: %.0f%%", task, 100 * fraction)
            self._next_report_time = now + _REPORT_INTERVAL_SECONDS
