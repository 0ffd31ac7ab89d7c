"""Thresholds, intervals, term weights and the verdict, on simulated scores."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from oddsift.artifacts.calibration_record import CalibrationRecord, CalibrationScores
from oddsift.runtime.scoring import Scorer, TermStatistics
from oddsift.schema.manifest import Calibration, TermWeights, Thresholds
from oddsift_trainer.calibration.intervals import compute_rate_interval
from oddsift_trainer.calibration.raw_terms import RawTerms
from oddsift_trainer.calibration.term_statistics import fit_term_statistics
from oddsift_trainer.calibration.term_weights import select_term_weights
from oddsift_trainer.calibration.thresholds import compute_thresholds
from oddsift_trainer.config.preset_loader import load_training_config
from oddsift_trainer.evaluation.verdict import HeldOutScores, assess_model

NO_CHECKSUMS = np.empty(0, np.uint32)


def create_terms(values, classes=None):
    classes = np.zeros(len(values), np.intp) if classes is None else classes
    return RawTerms(values.astype(np.float32), classes, np.arange(len(values)))


@pytest.mark.parametrize(("group_count", "frame_count"), [(24, 6), (140, 1), (1000, 1)])
def test_the_true_rate_averages_at_most_the_target_and_lies_in_the_interval(
    group_count, frame_count
):
    rng, true_rates = np.random.default_rng(0), []
    groups = np.arange(group_count).repeat(frame_count)
    for _ in range(300):
        scores = CalibrationScores(rng.exponential(size=group_count)[groups], 0 * groups, groups)
        record = CalibrationRecord(scores, scores, NO_CHECKSUMS)
        _, thresholds = compute_thresholds(record, [0], Calibration(0.01, {}, True))
        true_rates.append(np.exp(-thresholds[0].routed))
    low, high = compute_rate_interval(0.01, record.group_count)
    assert 0.005 < np.mean(true_rates) < 0.014
    assert np.mean((low <= np.array(true_rates)) & (np.array(true_rates) <= high)) > 0.92
    assert high < 0.01 + 4 / group_count + 0.004


def test_a_small_class_borrows_its_statistics_and_a_large_one_has_its_own():
    classes = np.repeat([0, 1, 2], [1000, 1000, 1])
    values = np.random.default_rng(0).normal(np.array([0, 8, 50])[classes], 1 + (classes == 1))
    terms = create_terms(values[:, None], classes)
    center, scale = fit_term_statistics(("a",), load_training_config(), None, terms)
    assert center[:2, 0] == pytest.approx([0, 8], abs=0.25)
    assert scale[:2, 0] == pytest.approx([1, 2], rel=0.15)
    assert center[2, 0] < 15
    assert 1 < scale[2, 0] < 2


@pytest.mark.parametrize(("outlier_count", "is_changed"), [(3, False), (50, True)])
def test_only_enough_outliers_shift_weight_to_the_term_that_detects_them(outlier_count, is_changed):
    rng, weights = np.random.default_rng(0), dict.fromkeys("abc", TermWeights(1))
    model = SimpleNamespace(term_names=tuple(weights), device=torch.device("cpu"))
    statistics = TermStatistics(np.zeros((1, 3)), np.ones((1, 3)))
    normal, outliers = (rng.exponential(size=(count, 3)) for count in (500, outlier_count))
    outliers[:, 0] = rng.normal(5.3, 0.5, outlier_count)
    selected = select_term_weights(
        weights,
        lambda candidate: Scorer(model, candidate, statistics),
        create_terms(normal),
        create_terms(outliers),
        0.01,
    )
    assert (selected != weights) == is_changed
    assert (selected["a"].weight > max(selected["b"].weight, selected["c"].weight)) == is_changed


@pytest.mark.parametrize(
    ("row_count", "accuracy", "recall", "cause"),
    [
        (200, 0.9, 0.5, None),
        (200, 0.55, 0.9, "largest class gives 50.0%"),
        (4, 0.5, 0.9, None),
        (200, 0.9, 0.1, "flags only 10.0% of clearly visible synthetic defects"),
    ],
)
def test_the_verdict_fails_a_model_near_chance_unless_the_sample_is_too_small(
    row_count, accuracy, recall, cause
):
    deviation, classes = np.linspace(0, 1, row_count), np.arange(row_count) % 2
    routed = np.where(np.arange(row_count) < round(accuracy * row_count), classes, 1 - classes)
    normal = (CalibrationScores(deviation, indices) for indices in (classes, routed))
    defects = CalibrationScores(2.0 * (np.arange(50) < round(50 * recall)), np.zeros(50, np.intp))
    scores = HeldOutScores(CalibrationRecord(*normal, NO_CHECKSUMS), defects, None)
    verdict = assess_model(scores, 0.01, [Thresholds(1, 1)] * 2)
    assert verdict.synthetic_recall == recall
    assert cause in verdict.failure if cause else verdict.failure is None
