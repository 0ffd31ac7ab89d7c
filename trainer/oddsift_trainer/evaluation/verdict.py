"""The verdict on a newly trained model: its held-out figures, and whether it is near chance."""

import logging
from dataclasses import dataclass

import numpy as np

from oddsift.artifacts.calibration_record import CalibrationRecord, CalibrationScores
from oddsift.runtime.scoring import Scorer
from oddsift.schema.manifest import Thresholds
from oddsift.schema.training_verdict import TrainingVerdict
from oddsift_trainer.calibration.frame_limits import clip_fault_scores
from oddsift_trainer.calibration.intervals import (
    compute_beta_quantile,
    compute_rate_interval,
    log_rate_interval,
)
from oddsift_trainer.calibration.raw_terms import compute_split_terms
from oddsift_trainer.config.training_config import TrainingConfig
from oddsift_trainer.data.dataset import Dataset, DatasetSplit
from oddsift_trainer.data.synthetic_defects import add_defects

log = logging.getLogger(__name__)

# Skill is 0 at chance and 1 if perfect. A model fails if its measured skill is below the first
# value, and its sample is large enough to exclude the second with this confidence.
_MIN_SKILL, _SOUND_SKILL, _CONFIDENCE = 0.2, 0.5, 0.9
# Recall is tested at this false positive rate, so that a strict threshold doesn't fail a model.
_TEST_RATE = 0.05
_MIN_DEFECT_COUNT = 24
_PRESET_REMEDY = (
    "Alternatively, --epochs is too low, or the preset doesn't suit the data: `default` needs "
    "centered items on a uniform background, `crop` is for small camera images, and `photo` is for "
    "large ones."
)


@dataclass(frozen=True)
class HeldOutScores:
    normal: CalibrationRecord
    synthetic: CalibrationScores
    outliers: CalibrationScores | None

    @property
    def accuracy(self) -> float:
        return round(float((self.normal.routed.classes == self.normal.labeled.classes).mean()), 5)


def score_synthetic_defects(
    scorer: Scorer, dataset: Dataset, config: TrainingConfig
) -> CalibrationScores:
    held_out, rng = dataset.held_out, np.random.default_rng(config.seed)
    count = min(max(len(held_out), _MIN_DEFECT_COUNT), config.max_synthetic_defects)
    indices = np.resize(rng.permutation(len(held_out)), count)
    rows = add_defects(held_out.rows[indices], dataset.input_spec, rng)
    defects = DatasetSplit(rows, held_out.classes[indices], np.arange(count))
    return compute_split_terms(scorer.model, defects, routed=True).compute_scores(scorer, rows)


def assess_model(
    scores: HeldOutScores, rate: float, thresholds: list[Thresholds]
) -> TrainingVerdict:
    """Log the verdict and return it."""
    routed_thresholds = np.array([pair.routed for pair in thresholds])

    def measure_recall(defects: CalibrationScores, name: str) -> float:
        recall = float((defects.deviation > routed_thresholds[defects.classes]).mean())
        log.info(f"recall on {len(defects):,} {name} is {recall:.1%}")
        return round(recall, 5)

    if len(thresholds) > 1:
        log.info(f"the router's accuracy on the held-out images is {scores.accuracy:.1%}")
    synthetic_recall = measure_recall(scores.synthetic, "synthetic defects")
    outliers = scores.outliers
    outlier_recall = measure_recall(outliers, "held-out --outliers") if outliers else None
    log_rate_interval(rate, scores.normal.group_count)
    interval = [*compute_rate_interval(rate, scores.normal.group_count)]
    failure = _find_router_failure(scores) or _find_recall_failure(scores)
    if not failure and _is_near_chance(synthetic_recall, rate, len(scores.synthetic)):
        log.warning(
            "the thresholds miss most synthetic defects, because a few held-out images score far "
            "above the others: look for defects among them with `oddsift report`, train for "
            "longer, or raise --false-alarm-rate"
        )
    return TrainingVerdict(
        synthetic_recall, interval, outlier_recall, failure and f"{failure} {_PRESET_REMEDY}"
    )


def _find_router_failure(scores: HeldOutScores) -> str | None:
    labeled = scores.normal.labeled
    majority = np.bincount(labeled.classes).max() / len(labeled)
    if not _is_near_chance(scores.accuracy, majority, labeled.group_count):
        return None
    return (
        f"its router's held-out accuracy is {scores.accuracy:.1%}, and always predicting the "
        f"largest class gives {majority:.1%}. The labels may be wrong, or name groups that look "
        "alike: correct them, or pass --no-labels."
    )


def _find_recall_failure(scores: HeldOutScores) -> str | None:
    threshold = np.quantile(clip_fault_scores(scores.normal.routed).deviation, 1 - _TEST_RATE)
    recall = float((scores.synthetic.deviation > threshold).mean())
    if not _is_near_chance(recall, _TEST_RATE, len(scores.synthetic)):
        return None
    return (
        f"a threshold that flags {_TEST_RATE:.0%} of the normal images flags only {recall:.1%} of "
        "clearly visible synthetic defects. The normal images may include defects, or vary too "
        "much: remove the defects, crop to the item, or sort the images into classes."
    )


def _is_near_chance(proportion: float, chance: float, sample_count: int) -> bool:
    if proportion >= chance + _MIN_SKILL * (1 - chance):
        return False
    successes = proportion * sample_count
    upper_bound = compute_beta_quantile(successes + 1, sample_count - successes, _CONFIDENCE)
    return upper_bound < chance + _SOUND_SKILL * (1 - chance)
