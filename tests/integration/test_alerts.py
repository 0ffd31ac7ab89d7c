"""Evaluates the alert rules with promtool, on synthetic series and on a trained model's metrics."""

import shutil
import subprocess

import numpy as np
import pytest
import yaml

from benchmarks.alerts import RULES_DIRECTORY, replay_scores
from oddsift.readers.image_sets import find_image_sets
from support import ROOT, get_shared_dataset, require_dependency


@pytest.fixture(autouse=True)
def _require_promtool():
    require_dependency(shutil.which("promtool"), "promtool on PATH")


@pytest.fixture(scope="module")
def minute_batches():
    """MNIST's test set at 200 images per minute, in file order (partly grouped by writer)."""
    (image_set,) = find_image_sets(get_shared_dataset("mnist") / "t10k-images-idx3-ubyte.gz")
    images, labels = image_set.images.read_array(), image_set.labels.read_array()
    return list(zip(np.split(images, 50), np.split(labels, 50), strict=True))


def test_each_alert_is_documented_and_has_firing_and_non_firing_cases():
    test_path = RULES_DIRECTORY / "alerts_test.yml"
    subprocess.run(["promtool", "test", "rules", test_path], check=True)
    cases = yaml.safe_load(test_path.read_text())["tests"]
    checks = [check for case in cases for check in case["promql_expr_test"]]
    documentation = (ROOT / "docs" / "monitoring.md").read_text()
    for group in yaml.safe_load((RULES_DIRECTORY / "alerts.yml").read_text())["groups"]:
        for rule in group["rules"]:
            name = rule["alert"]
            alert_checks = [check for check in checks if f'"{name}"' in check["expr"]]
            assert {bool(check["exp_samples"]) for check in alert_checks} == {True, False}, name
            assert rule["for"]
            assert rule["labels"]["severity"] in ("info", "warning", "critical")
            assert rule["annotations"].keys() == {"summary", "description"}
            assert name in documentation


@pytest.mark.parametrize("is_labeled", [False, True])
def test_clean_test_set_fires_no_alert(model, minute_batches, is_labeled):
    batches = [(images, labels if is_labeled else None) for images, labels in minute_batches]
    result = replay_scores(model, batches)
    assert result.first_firing_minutes == {}
    assert 0 < result.max_score_drift < 0.2
    assert 0 < result.max_class_drift < 0.1


def test_dimming_fires_score_drift_before_anomaly_rate_alert(model, detector, minute_batches):
    brightness_by_minute = np.interp(range(100), (10, 100), (1, 0.6))
    dimmed_batches = [
        (images * brightness / 255, None)
        for (images, _), brightness in zip(minute_batches * 2, brightness_by_minute, strict=True)
    ]
    firing_minutes = replay_scores(model, dimmed_batches).first_firing_minutes
    drift_minute = firing_minutes["OddsiftScoreDrift"]
    assert 10 < drift_minute < firing_minutes["OddsiftAnomalyRateHigh"]
    preceding_batches = dimmed_batches[drift_minute - 5 : drift_minute]
    preceding_images = np.concatenate([images for images, _ in preceding_batches])
    assert detector.score(preceding_images).outlier.mean() < 0.03


def test_class_distribution_shift_fires_only_class_drift(model, minute_batches):
    batches = [(images[labels < 5], None) for images, labels in minute_batches]
    assert replay_scores(model, batches).first_firing_minutes.keys() == {"OddsiftClassDrift"}
