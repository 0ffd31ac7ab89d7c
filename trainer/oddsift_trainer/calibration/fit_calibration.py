"""Calibrates a newly trained model, with one pass of it over the held-out rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from oddsift.artifacts.calibration_record import CalibrationRecord
from oddsift.models.protocol import AnomalyModel
from oddsift.runtime.scoring import Scorer, TermStatistics
from oddsift.schema.manifest import FrameChecks
from oddsift_trainer.calibration.frame_limits import fit_frame_checks
from oddsift_trainer.calibration.raw_terms import (
    compute_labeled_and_routed_terms,
    compute_split_terms,
)
from oddsift_trainer.calibration.term_statistics import compute_training_terms, fit_term_statistics
from oddsift_trainer.calibration.term_weights import Weights, select_term_weights
from oddsift_trainer.config.training_config import TrainingConfig
from oddsift_trainer.data.dataset import Dataset, DatasetSplit
from oddsift_trainer.evaluation.verdict import HeldOutScores, score_synthetic_defects


@dataclass(frozen=True)
class FittedCalibration:
    statistics: TermStatistics
    weights: Weights
    frame_checks: FrameChecks | None
    scores: HeldOutScores


def fit_calibration(
    model: AnomalyModel,
    dataset: Dataset,
    config: TrainingConfig,
    outliers: DatasetSplit | None,
    rate: float,
    trust_data: bool | None,
    training_checksums: NDArray[np.uint32],
) -> FittedCalibration:
    """`outliers` are known defects that `model` was not trained on."""
    labeled, routed = compute_labeled_and_routed_terms(model, dataset.held_out)
    training = compute_training_terms(model, config, dataset.training)
    statistics = fit_term_statistics(model.term_names, config, training, labeled)
    weights, outlier_scores, frame_checks = config.term_weights, None, None
    if config.frame_checks:
        frame_checks = fit_frame_checks(dataset, weights, trust_data)

    def create_scorer(weights: Weights) -> Scorer:
        return Scorer(model, weights, statistics, dataset.input_spec.shape, frame_checks)

    if outliers:
        outlier_terms = compute_split_terms(model, outliers, routed=True)
        weights = select_term_weights(weights, create_scorer, routed, outlier_terms, rate)
        outlier_scores = outlier_terms.compute_scores(create_scorer(weights), outliers.rows)
    scorer, rows = create_scorer(weights), dataset.held_out.rows
    record = CalibrationRecord(
        labeled.compute_scores(scorer, rows),
        routed.compute_scores(scorer, rows),
        training_checksums,
    )
    synthetic_scores = score_synthetic_defects(scorer, dataset, config)
    return FittedCalibration(
        statistics, weights, frame_checks, HeldOutScores(record, synthetic_scores, outlier_scores)
    )
