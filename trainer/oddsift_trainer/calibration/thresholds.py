"""Computes thresholds from false positive rates and the calibration scores."""

import logging
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from oddsift import defaults
from oddsift.artifacts.calibration_record import CalibrationRecord, CalibrationScores
from oddsift.errors import InputError
from oddsift.schema.labels import Label
from oddsift.schema.manifest import Calibration, Thresholds
from oddsift_trainer.calibration.contamination import find_contamination
from oddsift_trainer.calibration.frame_limits import clip_fault_scores
from oddsift_trainer.calibration.intervals import MIN_EXCEEDING_GROUPS

log = logging.getLogger(__name__)

# With fewer expected exceedances, a class's own quantile is less accurate than a pooled one.
_MIN_EXCEEDANCES = 4
# Removing contamination also removes normal rows: this fraction of the false positive rate.
_REMOVED_RATE_FRACTION = 0.1
# An exponential tail is fitted to this multiple of the rate, but to half of the scores at most.
_TAIL_RATE_MULTIPLE, _MAX_TAIL_FRACTION = 25, 0.5
# With fewer, the predictive quantile would be too high for the model to flag anything.
_MIN_TAIL_COUNT = 4


def get_min_sample_count(rate: float) -> int:
    """A new score exceeds the largest of n from its distribution with probability 1 / (n + 1)."""
    return math.ceil(round(1 / max(rate, 1e-18), 6)) - 1


def check_rate_range(rate: float) -> None:
    if not 0 < rate < 1:
        raise InputError(f"the false-alarm rate must lie between 0 and 1, not {rate:g}: 0.01 is 1%")


def check_rate(rate: float, sample_count: int, held_out_fraction: float = 1) -> None:
    check_rate_range(rate)
    if rate * (sample_count + 1) < 1 - 1e-9:
        min_count = get_min_sample_count(rate)
        total = f", or about {math.ceil(min_count / held_out_fraction):,} in all"
        raise InputError(
            f"a false-alarm rate of {rate:g} needs {min_count:,} held-out images"
            f"{total * (held_out_fraction < 1)}, and there are {sample_count:,}: add images, or "
            f"ask for a rate of {_get_min_rate(sample_count):g} or more"
        )


def compute_thresholds(
    record: CalibrationRecord, classes: Sequence[Label], settings: Calibration
) -> tuple[float, dict[Label, Thresholds]]:
    """Return the rate for classes that have none of their own, and every class's thresholds."""
    sample_count = min(len(record.labeled), len(record.routed))
    if (rate := settings.asked_rate) is None:
        rate = get_default_rate(sample_count)
        if rate > defaults.FALSE_ALARM_RATE:
            log.warning(
                f"the false-alarm rate is {100 * rate:g}%, the lowest that {sample_count} held-out "
                f"images support: {defaults.FALSE_ALARM_RATE:.0%} needs "
                f"{get_min_sample_count(defaults.FALSE_ALARM_RATE)}"
            )
    for requested_rate in (rate, *settings.class_rates.values()):
        check_rate(requested_rate, sample_count)
    rates = np.array([settings.class_rates.get(label, rate) for label in classes])

    # Routing assigns an outlier to its best-fitting class, so routed rows get their own threshold.
    labeled, routed = (
        scores if settings.trust_data else _remove_contamination(scores, rates.min(), kind)
        for kind, scores in (("labeled", record.labeled), ("unlabeled", record.routed))
    )
    pooled_count = np.count_nonzero(_is_pooled(labeled, rates) | _is_pooled(routed, rates))
    if pooled_count and len(classes) > 1:
        log.info(
            f"{pooled_count} of {len(classes)} classes have too few held-out images for their "
            "rate, and share a threshold"
        )
    columns = (
        _compute_class_thresholds(clip_fault_scores(scores), rates) for scores in (labeled, routed)
    )
    return rate, dict(zip(classes, map(Thresholds, *columns), strict=True))


def get_default_rate(sample_count: int) -> float:
    return max(defaults.FALSE_ALARM_RATE, _get_min_rate(sample_count))


def extrapolate_quantile(rate: float, scores: CalibrationScores) -> float:
    """Return the score that a new row exceeds with probability `rate`, if the tail is exponential.

    This is the predictive quantile, which is higher if fewer independent rows determine the tail.
    """
    fraction = min(_TAIL_RATE_MULTIPLE * rate, _MAX_TAIL_FRACTION)
    start = float(np.quantile(scores.deviation, 1 - fraction))
    mean_excess = float((scores.deviation - start).clip(min=0).mean()) / fraction
    tail_count = max(fraction * scores.group_count, _MIN_TAIL_COUNT)
    return start + mean_excess * tail_count * math.expm1(math.log(fraction / rate) / tail_count)


def _get_min_rate(sample_count: int) -> float:
    """Return the lowest supported rate, rounded up to two significant digits."""
    unit: int = 10 ** (math.floor(math.log10(sample_count + 1)) + 2)
    return math.ceil(unit / (sample_count + 1)) / unit


def _remove_contamination(scores: CalibrationScores, rate: float, kind: str) -> CalibrationScores:
    mask = find_contamination(scores, _REMOVED_RATE_FRACTION * rate)
    if mask.any():
        log.warning(
            f"{mask.sum():,} of {len(scores):,} calibration images ({mask.mean():.1%}), scored "
            f"{kind}, have extreme scores and are excluded. Similar images will be flagged in "
            "addition to the false-alarm rate. If they are normal, pass --trust-data."
        )
    return scores[~mask]


def _is_pooled(scores: CalibrationScores, rates: NDArray[np.float64]) -> NDArray[np.bool_]:
    classes = scores.classes
    if scores.groups is not None:
        classes = classes[np.unique(scores.groups, return_index=True)[1]]
    return np.bincount(classes, minlength=len(rates)) * rates < _MIN_EXCEEDANCES


def _compute_class_thresholds(scores: CalibrationScores, rates: NDArray[np.float64]) -> list[float]:
    is_pooled = _is_pooled(scores, rates)
    # Small classes are fitted less well than large ones, so they pool with each other if they can.
    pool = scores[is_pooled[scores.classes]]
    pooled_thresholds = {
        rate: _compute_quantile(
            rate, pool if pool.group_count >= get_min_sample_count(rate) else scores
        )
        for rate in np.unique(rates[is_pooled])
    }
    return [
        pooled_thresholds[rate]
        if is_pooled[index]
        else _compute_quantile(rate, scores[scores.classes == index])
        for index, rate in enumerate(rates)
    ]


def _compute_quantile(rate: float, scores: CalibrationScores) -> float:
    """A new score exceeds the k-th largest of n with probability k / (n + 1)."""
    quantile = float(np.quantile(scores.deviation, 1 - rate, method="weibull"))
    # A record without groups must reproduce the thresholds that its release computed.
    if scores.groups is not None and rate * scores.group_count < MIN_EXCEEDING_GROUPS:
        # The largest one or two scores are often far too low by chance.
        quantile = max(quantile, extrapolate_quantile(rate, scores))
    # Four decimals are easy to edit, and rounding up keeps ties from being flagged.
    return (math.floor(quantile * 1e4) + 1) / 1e4
