"""Confidence intervals for the false positive rate, and bounds on measured proportions."""

import logging

log = logging.getLogger(__name__)

_TAIL_PROBABILITY = 0.025

MIN_EXCEEDING_GROUPS = 2
"""If fewer groups are expected to exceed a threshold, it is extrapolated from the scores' tail."""


def compute_rate_interval(rate: float, group_count: int) -> tuple[float, float]:
    """Return the 95% interval of the true rate of a threshold from `group_count` independent rows.

    The probability of exceeding the k-th largest of n scores has the law Beta(k, n + 1 - k).
    Extrapolation only raises a threshold, by an amount that no distribution-free bound credits.
    """
    rank = min(max(rate * (group_count + 1), 1), group_count)
    low, high = (
        compute_beta_quantile(rank, group_count + 1 - rank, probability)
        for probability in (_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY)
    )
    is_extrapolated = rate * group_count < MIN_EXCEEDING_GROUPS
    return 0.0 if is_extrapolated else float(f"{low:.2g}"), float(f"{high:.2g}")


def log_rate_interval(rate: float, group_count: int) -> None:
    low, high = compute_rate_interval(rate, group_count)
    log.info(
        f"expected false alarms: {100 * rate:.3g}%, and between {100 * low:g}% and {100 * high:g}% "
        f"with 95% confidence, from {group_count:,} independent calibration images"
    )


def compute_beta_quantile(alpha: float, beta: float, probability: float) -> float:
    from scipy.special import betaincinv  # This is slow to import.

    return float(betaincinv(alpha, beta, probability))
