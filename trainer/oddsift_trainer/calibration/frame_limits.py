"""Fits the limits of the camera-fault checks, and accounts for the frames that fail them."""

import logging
import math
from collections.abc import Container
from dataclasses import replace

import numpy as np
import torch
from msgspec import structs

from oddsift.artifacts.calibration_record import CalibrationScores
from oddsift.runtime.frame_checks import FAULT_DEVIATION, compute_frame_statistics
from oddsift.schema.images import Shape
from oddsift.schema.manifest import MIN_CHECKED_SIDE, FrameChecks
from oddsift.schema.model_input import CenterDigit, ImageInput, Values
from oddsift_trainer.data.dataset import Dataset
from oddsift_trainer.data.rows import Indices, Rows

log = logging.getLogger(__name__)

# A limit is a low quantile of the training images' statistic, divided by a margin. Its maximum
# keeps a defect in a smooth scene from counting as noise, and a sparse scene from counting as dead.
_MARGINS_AND_MAXIMUMS = {
    "brightness": (2.5, math.inf),
    "contrast": (3.0, 8.0),
    "sharpness": (2.2, math.inf),
    "smoothness": (1.75, 2.5),
    "structure": (1.75, 1.5),
}
# This many of the lowest values are ignored, since the training set may contain faulty frames.
_IGNORED_FRACTION, _MIN_IGNORED_COUNT = 0.02, 2
_MAX_SAMPLE_ROWS, _CHUNK_VALUES = 10_000, 1 << 20
# On centered strokes, `weak_ink` and the residual exceed this several times over for every fault.
# Skipping the lower scores saves most of the checks' cost, which is comparable to that model's.
_CENTERED_MIN_DEVIATION = 3.0


def fit_frame_checks(
    dataset: Dataset, term_names: Container[str], trust_data: bool | None
) -> FrameChecks | None:
    """Return None for a table, or for tiny images. `term_names` are those that set the score."""
    spec, training = dataset.input_spec, dataset.training
    if not isinstance(spec, ImageInput) or min(spec.shape[:2]) < MIN_CHECKED_SIDE:
        return None
    step = math.ceil(len(training) / _MAX_SAMPLE_ROWS)
    class_statistics = [
        _compute_statistics(training.rows, indices[::step], spec.shape)
        for indices in training.split_by_class(np.arange(len(training)))
    ]
    statistics = np.sort(np.concatenate(class_statistics), axis=0)
    ignored_count = max(int(_IGNORED_FRACTION * len(statistics)), _MIN_IGNORED_COUNT)
    quantiles = statistics[0 if trust_data else min(ignored_count, len(statistics) // 2)]
    # What is typical of a class is normal, even if the class is rare.
    lowest = np.min([quantiles, *(np.median(values, axis=0) for values in class_statistics)], 0)
    limits = _compute_limits(lowest)
    if not limits["min_contrast"]:
        log.warning("blank images are common in the training set, so `dead_frame` won't flag them")
    is_screened = isinstance(spec.preparation, CenterDigit) and "weak_ink" in term_names
    return FrameChecks(**limits, min_deviation=_CENTERED_MIN_DEVIATION * is_screened)


def relax_frame_checks(checks: FrameChecks, rows: Values, shape: Shape) -> FrameChecks:
    """Return `checks` with limits that are low enough for all of `rows`."""
    if not len(rows):
        return checks
    limits = _compute_limits(_compute_statistics(rows, np.arange(len(rows)), shape).min(0))
    return structs.replace(
        checks, **{name: min(limit, getattr(checks, name)) for name, limit in limits.items()}
    )


def clip_fault_scores(scores: CalibrationScores) -> CalibrationScores:
    """Lower each faulty frame's score to the highest other score.

    The frame still counts toward the false positive rate, but can't raise a threshold to
    `FAULT_DEVIATION`, at which nothing would be flagged.
    """
    is_fault = scores.deviation == FAULT_DEVIATION
    highest = scores.deviation[~is_fault].max(initial=0)
    return replace(scores, deviation=np.where(is_fault, highest, scores.deviation))


def _compute_limits(lowest: Values) -> dict[str, float]:
    return {
        f"min_{name}": round(min(float(value) / margin, maximum), 4)
        for value, (name, (margin, maximum)) in zip(
            lowest, _MARGINS_AND_MAXIMUMS.items(), strict=True
        )
    }


def _compute_statistics(rows: Rows, indices: Indices, shape: Shape) -> Values:
    """Return (indices, statistics)."""
    chunk_rows = math.ceil(_CHUNK_VALUES / math.prod(shape))
    chunks = np.split(indices, range(chunk_rows, len(indices), chunk_rows))
    statistics = [compute_frame_statistics(torch.tensor(rows[chunk]), shape) for chunk in chunks]
    return torch.cat([torch.stack(fields, 1) for fields in statistics]).numpy()
