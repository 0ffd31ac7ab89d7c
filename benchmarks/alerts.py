"""Replays hours of traffic through a worker's metrics and the alert rules, in seconds."""

import re
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import yaml
from prometheus_client import generate_latest

from oddsift import Detector
from oddsift_worker.batching import DecodedClaim, JobBatch
from oddsift_worker.claims import NO_CLAIM, ClaimedJob
from oddsift_worker.metrics import Metrics
from oddsift_worker.scoring import ScoredClaim

RULES_DIRECTORY = Path(__file__).resolve().parent.parent / "deploy" / "prometheus"
DRIFT_WINDOW_MINUTES = 15


class ReplayResult(NamedTuple):
    first_firing_minutes: dict[str, int]
    """By alert name, for the alerts that fired for the replayed queue."""
    max_score_drift: float
    """Both maxima exclude the first `DRIFT_WINDOW_MINUTES`, while the window is incomplete."""
    max_class_drift: float


def replay_scores(model, minute_batches):
    """Score one `(images, labels)` pair per simulated minute, and evaluate the alert rules."""
    detector, metrics, series = Detector(model, "cpu"), Metrics("replay"), defaultdict(list)
    metrics.set_model(detector, model)
    job = ClaimedJob(b"job", b"", b"", b"", b"", b"", [])
    for images, labels in minute_batches:
        exposition = generate_latest(metrics.registry).decode()
        for name, value in re.findall(r"(?m)^(oddsift_\S+) (\S+)$", exposition):
            series[name].append(value)
        rows, claimed = model.manifest.validate_batch(images, labels)
        batch = JobBatch([job], [len(rows)], [None], rows, claimed)
        decoded_claim = DecodedClaim(NO_CLAIM, model.manifest, [batch], {}, [], set())
        scored = ScoredClaim([detector.score_rows(rows, claimed)], slice_seconds=[0])
        metrics.record_commit(decoded_claim, scored, set())

    last_minute = len(minute_batches) - 1
    firing = 'timestamp(ALERTS{alertstate="firing", queue="replay"})'
    queries = [f"min by (alertname) (min_over_time({firing}[{last_minute}m:1m])) / 60"]
    for kind in ("score", "class"):
        distances = f"queue:oddsift_{kind}_drift:distance[{last_minute - DRIFT_WINDOW_MINUTES}m]"
        queries.append(f'label_replace(sum(max_over_time({distances})), "drift", "{kind}", "", "")')
    results = _evaluate_promql(series, " or ".join(queries), last_minute)
    max_score_drift, max_class_drift = results.pop("score"), results.pop("class")
    first_firing_minutes = {name: round(minute) for name, minute in results.items()}
    return ReplayResult(first_firing_minutes, max_score_drift, max_class_drift)


def _evaluate_promql(series, expression, minute):
    """Return the samples of `expression` at `minute`, keyed by the value of their only label.

    promtool evaluates rules only in tests. A test with no expected samples fails, and prints the
    actual ones.
    """
    test_case = {
        "interval": "1m",
        "input_series": [
            {"series": name, "values": " ".join(values)} for name, values in series.items()
        ],
        "promql_expr_test": [{"expr": expression, "eval_time": f"{minute}m"}],
    }
    rule_files = [str(RULES_DIRECTORY / name) for name in ("rules.yml", "alerts.yml")]
    with tempfile.NamedTemporaryFile("w", suffix=".yml") as file:
        yaml.safe_dump({"rule_files": rule_files, "tests": [test_case]}, file)
        result = subprocess.run(
            ["promtool", "test", "rules", file.name], capture_output=True, text=True
        )
    assert "got:" in result.stderr, result.stderr
    samples = re.findall(r'"(\w+)"\} ([-+.\dE]+)', result.stderr.partition("got:")[2])
    return {label_value: float(value) for label_value, value in samples}
