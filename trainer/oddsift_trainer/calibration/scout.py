"""A short training run that finds outliers in the training split."""

import numpy as np
from numpy.typing import NDArray

from oddsift.runtime.scoring import Scorer
from oddsift_trainer.calibration.contamination import find_contamination
from oddsift_trainer.calibration.raw_terms import compute_split_terms
from oddsift_trainer.calibration.term_statistics import fit_term_statistics
from oddsift_trainer.config.training_config import ScoutConfig, TrainingConfig
from oddsift_trainer.data.dataset import Dataset
from oddsift_trainer.engine.training_context import ProgressUpdate, TrainingContext
from oddsift_trainer.families.registry import get_fit_module


def run_scout(
    dataset: Dataset,
    config: TrainingConfig,
    scout: ScoutConfig,
    context: TrainingContext,
    keep_variants: bool,
) -> NDArray[np.bool_]:
    """Return a mask of the suspected outliers. The run drops each batch's highest losses."""

    def report_progress(update: ProgressUpdate) -> None:
        context.report_progress(update._replace(stage=f"scout's {update.stage}"))

    scout_context = TrainingContext(
        context.rng, report_progress, scout.step_fraction, scout.trim_fraction, validate=False
    )
    model = get_fit_module(config.family).fit_model(dataset, config, scout_context)
    terms = compute_split_terms(model, dataset.training, routed=False)
    statistics = fit_term_statistics(model.term_names, config, terms, terms)
    scores = terms.compute_scores(Scorer(model, config.term_weights, statistics))
    return find_contamination(scores, scout.tail_probability, keep_variants)
