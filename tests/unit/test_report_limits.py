"""How often the report runs the model, and how many rows it keeps."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from oddsift import Batch, Detector
from oddsift.artifacts.model_directory import read_model
from oddsift_trainer.report import report_data
from oddsift_trainer.report.example_selector import SelectionLimits
from oddsift_trainer.report.page import _render_page
from support import STORED_MODELS


@pytest.mark.parametrize(
    ("value_count", "class_count", "row_seconds", "expected"),
    [
        (784, 1000, 1e-5, (5, 21_399, 1500)),
        (320 * 320, 1, 0.125, (5, 163, 80)),
        (320 * 320 * 3, 1000, 1e-3, (1, 54, 109)),
        (2 << 20, 1000, 5, (1, 10, 10)),
    ],
)
def test_the_limits_follow_from_the_image_size_and_the_models_cost(
    value_count, class_count, row_seconds, expected
):
    input_spec = SimpleNamespace(value_count=value_count)
    manifest = SimpleNamespace(input=input_spec, classes=range(class_count))
    assert SelectionLimits.from_model(manifest, row_seconds) == expected


def test_each_image_is_scored_once_and_only_the_strips_are_explained(monkeypatch):
    stored, row_counts = read_model(STORED_MODELS / "color"), Counter()
    detector = Detector(stored, "cpu")
    images = np.random.default_rng(0).integers(0, 256, (300, *stored.manifest.input.shape), "u1")
    verdicts = detector.score(images)

    def count_rows(name):
        method = getattr(detector.model, name)

        def count_and_call(rows, classes):
            row_counts[name] += len(rows)
            return method(rows, classes)

        setattr(detector.model, name, count_and_call)

    for name in ("compute_terms", "explain_rows", "compute_embeddings"):
        count_rows(name)
    monkeypatch.setattr(report_data, "Detector", lambda *_: detector)
    monkeypatch.setattr(report_data, "measure_row_seconds", lambda _: 0.25)
    batches = map(Batch, np.split(images, 10), np.split(verdicts.label, 10))
    data = report_data.collect_report_data(stored, batches, {}, "cpu")

    assert row_counts == {"compute_terms": 300 + 20, "explain_rows": 20, "compute_embeddings": 40}
    highest = np.argsort(-verdicts.score)[:10]
    assert [(example.source, example.reason) for example in data.worst_examples] == [
        (f"#{index}", verdicts.reason[index]) for index in highest
    ]


def test_beyond_the_limit_only_the_classes_with_the_highest_scores_are_shown(monkeypatch):
    stored = read_model(STORED_MODELS / "color")
    images = np.random.default_rng(0).integers(0, 256, (60, *stored.manifest.input.shape), "u1")
    labels = np.resize(stored.manifest.classes, len(images))
    monkeypatch.setattr(SelectionLimits, "from_model", lambda *_: SelectionLimits(1, 1, 10))
    batches = map(Batch, np.split(images, 3), np.split(labels, 3))
    data = report_data.collect_report_data(stored, batches, {}, "cpu")

    index = Detector(stored, "cpu").score(images, labels).score.argmax()
    ((label, _, (worst,)),) = data.extremes
    assert (label, worst.source) == (labels[index], f"#{index}")
    assert "only 1 classes are shown" in _render_page(data, {"scores": "", "confusion": ""})
