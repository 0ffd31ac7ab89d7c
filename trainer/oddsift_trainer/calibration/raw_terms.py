"""Runs a model once over rows. Every later statistic and score is derived from its raw terms."""

from dataclasses import dataclass
from itertools import starmap

import numpy as np

from oddsift.artifacts.calibration_record import CalibrationScores
from oddsift.models.protocol import AnomalyModel
from oddsift.runtime.scoring import Scorer, compute_raw_terms
from oddsift.schema.labels import UNLABELED, ClassIndices
from oddsift.schema.model_input import Values
from oddsift_trainer.data.dataset import DatasetSplit
from oddsift_trainer.data.rows import Indices, Rows, iterate_blocks


@dataclass(frozen=True)
class RawTerms:
    values: Values  # (rows, terms)
    classes: ClassIndices
    """The class that each row was scored as."""
    groups: Indices

    def compute_scores(self, scorer: Scorer, rows: Rows | None = None) -> CalibrationScores:
        """The frame checks apply only if `rows` is given."""
        if rows is None:
            deviation = scorer.compute_deviations(self.values, self.classes)
        else:
            blocks = ((self.values[b], self.classes[b], rows[b]) for b in iterate_blocks(rows))
            deviation = np.concatenate([*starmap(scorer.compute_deviations, blocks)])
        return CalibrationScores(deviation, self.classes, self.groups)


def compute_split_terms(model: AnomalyModel, split: DatasetSplit, *, routed: bool) -> RawTerms:
    claimed = np.full(len(split), UNLABELED) if routed else split.classes
    blocks = [
        compute_raw_terms(model, split.rows[block], claimed[block])
        for block in iterate_blocks(split.rows)
    ]
    values, classes = map(np.concatenate, zip(*blocks, strict=True))
    return RawTerms(values, classes, split.groups)


def compute_labeled_and_routed_terms(
    model: AnomalyModel, split: DatasetSplit
) -> tuple[RawTerms, RawTerms]:
    """Only a misrouted row has other terms under its label, and so is scored twice."""
    routed = compute_split_terms(model, split, routed=True)
    values = routed.values.copy()
    if (is_misrouted := routed.classes != split.classes).any():
        values[is_misrouted] = compute_split_terms(model, split[is_misrouted], routed=False).values
    return RawTerms(values, split.classes, split.groups), routed
