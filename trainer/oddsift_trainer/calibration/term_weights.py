"""Adjusts the terms' weights to known outliers that the model was not trained on."""

import logging
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from oddsift.runtime.scoring import Scorer
from oddsift.schema.manifest import TermWeights
from oddsift.schema.model_input import Values
from oddsift_trainer.calibration.raw_terms import RawTerms
from oddsift_trainer.calibration.thresholds import extrapolate_quantile

log = logging.getLogger(__name__)

Weights = dict[str, TermWeights]

# The range is narrow, so that no term stops detecting the defects that the examples lack.
_FACTORS = (0.7, 0.85, 1.2, 1.4)
# A change must raise recall by this much, and by this many standard errors.
_MIN_GAIN, _MIN_Z_SCORE = 0.02, 2
# A score this fraction above the threshold counts as 88% detected, and this far below it as 12%.
_SOFT_MARGIN = 0.15


def select_term_weights(
    weights: Weights,
    create_scorer: Callable[[Weights], Scorer],
    normal: RawTerms,
    outliers: RawTerms,
    rate: float,
) -> Weights:
    """Greedily rescale one term at a time, while that raises recall at `rate` significantly."""
    _, group_indices, group_sizes = np.unique(
        outliers.groups, return_inverse=True, return_counts=True
    )

    def compute_group_recalls(candidate: Weights) -> Values:
        scorer = create_scorer(candidate)
        # `normal` also sets the final thresholds. Selecting by its largest scores would favor
        # weights under which those are low by chance, so this uses a fit to the whole tail.
        threshold = max(extrapolate_quantile(rate, normal.compute_scores(scorer)), 1e-6)
        margins = outliers.compute_scores(scorer).deviation / threshold - 1
        detections = (1 + np.tanh(margins / _SOFT_MARGIN)) / 2
        return np.asarray(np.bincount(group_indices, detections) / group_sizes)

    # `other_class` detects wrong labels, of which the outliers are no examples.
    names = [name for name in weights if name != "other_class"]
    while names:
        baseline = compute_group_recalls(weights)
        gains = {
            (name, factor): compute_group_recalls(_scale_term(weights, name, factor)) - baseline
            for name in names
            for factor in _FACTORS
        }
        accepted = {key: gain.mean() for key, gain in gains.items() if _is_significant(gain)}
        if not accepted:
            break
        name, factor = max(accepted, key=accepted.__getitem__)
        log.info(f"multiplied the weight of `{name}` by {factor}, to detect more of the outliers")
        weights = _scale_term(weights, name, factor)
        names.remove(name)
    return weights


def _scale_term(weights: Weights, name: str, factor: float) -> Weights:
    term = weights[name]
    weight, error = (min(round(value * factor, 4), 1000) for value in (term.weight, term.error))
    return weights | {name: replace(term, weight=weight, error=error)}


def _is_significant(gains: Values) -> bool:
    return bool(gains.mean() >= _MIN_GAIN and gains.sum() >= _MIN_Z_SCORE * np.linalg.norm(gains))
