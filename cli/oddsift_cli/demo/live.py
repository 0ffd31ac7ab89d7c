"""Throughput and anomaly rate, read from a worker's /metrics as Prometheus would."""

import time
import urllib.request
from collections import Counter

from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console

from oddsift.errors import SetupError

_INTERVAL_SECONDS = 1.0


def scrape_metrics(url: str) -> Counter[str]:
    """Return each metric's value, summed over its labels."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # Bypass any proxy.
    try:
        with opener.open(url, timeout=5) as response:
            text = response.read().decode()
    except OSError as error:
        raise SetupError(f"can't read the worker's metrics at {url}: {error}") from error
    totals: Counter[str] = Counter()
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            totals[sample.name] += int(sample.value)
    return totals


class RatePrinter:
    """Prints throughput and anomaly rate once per interval."""

    def __init__(self, url: str, console: Console) -> None:
        self._url, self._console = url, console
        self._scraped_at, self._totals = time.monotonic(), Counter[str]()

    def print_if_due(self) -> None:
        now = time.monotonic()
        if now - self._scraped_at < _INTERVAL_SECONDS:
            return
        totals = scrape_metrics(self._url)
        increase = totals - self._totals
        new_image_count = increase["oddsift_images_scored_total"]
        anomaly_rate = increase["oddsift_outliers_total"] / max(new_image_count, 1)
        self._console.print(
            f"  [bold]{new_image_count / (now - self._scraped_at):>9,.0f}[/] images/s"
            f"   anomaly rate [bold]{anomaly_rate:.1%}[/]"
            f"   {totals['oddsift_images_scored_total']:>10,} scored"
        )
        self._scraped_at, self._totals = now, totals
