"""Finds outliers in data that was supposed to be normal.

The upper tail of normal scores is roughly exponential. A cluster of scores far beyond that tail is
contamination, and thresholds that included it would miss real outliers.

After the scout's short training, a rare normal variant forms such a cluster too: one MNIST 1 in
fifty has a serif. So a cluster within one class is kept for training. The full model learns a
variant, which then joins the tail. Scores that stay extreme, as a blank page's do, are still
excluded at calibration.
"""

import logging
import math

import numpy as np
from numpy.typing import NDArray

from oddsift.artifacts.calibration_record import CalibrationScores

log = logging.getLogger(__name__)

# The tail is fitted between these exceedance probabilities, which a few outliers barely affect.
_FIT_START, _FIT_END = 0.25, 0.06
# A cluster is this fraction and this number of scores beyond the tail's `_CLUSTER_PROBABILITY`.
_MIN_CLUSTER_FRACTION, _MIN_CLUSTER_SIZE = 0.004, 8
_CLUSTER_PROBABILITY = 1e-6

MIN_SAMPLE_COUNT = 400
"""In a smaller sample, no plausible contamination rate reaches the minimum cluster size."""


def find_contamination(
    scores: CalibrationScores, tail_probability: float, keep_variants: bool = False
) -> NDArray[np.bool_]:
    """Return a mask of the scores beyond `tail_probability`, or all False if there's no cluster."""
    deviation, classes = scores.deviation, scores.classes
    empty_mask = np.zeros(len(deviation), bool)
    if len(deviation) < MIN_SAMPLE_COUNT:
        return empty_mask
    low, high = np.quantile(deviation, [1 - _FIT_START, 1 - _FIT_END])
    scale = (high - low) / math.log(_FIT_START / _FIT_END)

    def find_extremes(probability: float) -> NDArray[np.bool_]:
        is_extreme = deviation > high + scale * math.log(_FIT_END / probability)
        # If most of a class is extreme, that is normal for the class.
        is_minority = 2 * np.bincount(classes, is_extreme) < np.bincount(classes)
        mask: NDArray[np.bool_] = is_extreme & is_minority[classes]
        return mask

    class_counts = np.bincount(classes, find_extremes(_CLUSTER_PROBABILITY))
    min_count = max(_MIN_CLUSTER_FRACTION * len(deviation), _MIN_CLUSTER_SIZE)
    if class_counts.sum() < min_count:
        return empty_mask
    if keep_variants and class_counts.sum() - class_counts.max() < min_count / 2:
        log.info(
            f"{class_counts.max():,.0f} images of one class have extreme scores, and are kept as "
            "a rare normal variant. If they are outliers, pass --no-trust-data."
        )
        return empty_mask
    return find_extremes(tail_probability)
