"""Fits each class's center and scale of each term, which put all of them on one scale."""

import numpy as np

from oddsift.models.protocol import AnomalyModel
from oddsift.runtime.scoring import TermStatistics
from oddsift.schema.model_input import Values
from oddsift_trainer.calibration.raw_terms import RawTerms, compute_split_terms
from oddsift_trainer.config.training_config import TrainingConfig
from oddsift_trainer.data.dataset import DatasetSplit, split_by_class

# Values are clipped at this many interquartile ranges from the median.
_CLIP_DISTANCE = 3.5
# A class with this many independent held-out rows weights its own and the pooled estimate equally.
_CENTER_PRIOR_COUNT, _SCALE_PRIOR_COUNT = 5, 30
_MAX_SCALE_RATIO = 4


def compute_training_terms(
    model: AnomalyModel, config: TrainingConfig, training: DatasetSplit
) -> RawTerms | None:
    """Score an equal share of `max_statistics_rows` in each class, whose order is random."""
    if (max_count := config.max_statistics_rows) == 0:
        return None
    if max_count and len(training) > max_count:
        rank = np.arange(len(training)) - np.searchsorted(training.classes, training.classes)
        training = training[rank < max(max_count // (training.classes[-1] + 1), 2)]
    return compute_split_terms(model, training, routed=False)


def fit_term_statistics(
    term_names: tuple[str, ...],
    config: TrainingConfig,
    training: RawTerms | None,
    held_out: RawTerms,
) -> TermStatistics:
    """Both sets of terms are sorted by class, and computed under their labels."""
    if training is None:
        center, scale = _estimate_with_shrinkage(held_out)
    else:
        class_terms = split_by_class(training.values, training.classes)
        center, scale = np.stack([*map(compute_center_and_scale, class_terms)], 1)
    for index, name in enumerate(term_names):
        scale[:, index] = scale[:, index].clip(config.get_min_term_scale(name, center[:, index]))

    # The generalization gap is larger in some terms, which would then dominate the score. All
    # classes share the correction, since two parameters a term can't overfit the held-out rows.
    z_scores = (held_out.values - center[held_out.classes]) / scale[held_out.classes]
    shift, factor = compute_center_and_scale(z_scores)
    center, scale = center + scale * shift, scale * factor.clip(min=1)
    return TermStatistics(center.astype(np.float32), scale.astype(np.float32))


def _estimate_with_shrinkage(held_out: RawTerms) -> tuple[Values, Values]:
    """Return each class's center and scale, shrunk toward the pooled ones.

    The same rows set the thresholds. So a class's own estimate uses only quartiles: with its
    standard deviation, the highest scores would scale themselves down.
    """
    terms, classes = held_out.values, held_out.classes
    counts = np.array([[len(set(groups))] for groups in split_by_class(held_out.groups, classes)])
    class_quartiles = [np.quantile(t, [0.25, 0.5, 0.75], 0) for t in split_by_class(terms, classes)]
    low, median, high = np.stack(class_quartiles, 1)
    center = median + (np.median(terms, 0) - median) / (1 + counts / _CENTER_PRIOR_COUNT)
    residuals = terms - center[classes]
    pooled_range = np.ptp(np.quantile(residuals, [0.25, 0.75], 0), 0)
    ratio = np.divide(high - low, pooled_range, out=np.ones_like(low), where=pooled_range > 0)
    ratio = ratio.clip(1 / _MAX_SCALE_RATIO, _MAX_SCALE_RATIO)
    ratio **= (counts - 1) / (counts + _SCALE_PRIOR_COUNT)
    return center, ratio * compute_center_and_scale(residuals / ratio[classes])[1]


def compute_center_and_scale(values: Values) -> tuple[Values, Values]:
    """Return each column's winsorized mean and standard deviation."""
    p1, p25, median, p75, p99 = np.quantile(values, [0.01, 0.25, 0.5, 0.75, 0.99], axis=0)
    # A mostly constant column, such as a flag, has an interquartile range of 0.
    fallback = np.where(p99 > p1, p99 - p1, np.inf)
    distance = np.where(p75 > p25, _CLIP_DISTANCE * (p75 - p25), fallback)
    clipped = values.clip(median - distance, median + distance)
    return clipped.mean(0), np.where(np.ptp(clipped, 0) > 0, clipped.std(0), 0)
