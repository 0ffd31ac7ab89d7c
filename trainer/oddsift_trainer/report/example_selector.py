"""Selects the report's examples from a stream of batches, in bounded memory."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oddsift.schema.images import convert_to_floats
from oddsift.schema.labels import UNLABELED
from oddsift.schema.manifest import Manifest
from oddsift.schema.model_input import Values
from oddsift_trainer.evaluation.evaluate import EvaluationScores, concatenate_scores

EXAMPLES_PER_CLASS = 5
EXAMPLES_PER_STRIP = 10
_MAX_MISLABELED = 24
_MAX_SAMPLE_SIZE = 1500
# These bound the rows in memory, and the first also the size of the page.
_MAX_EXTREME_VALUES, _MAX_SAMPLE_VALUES = 16 << 20, 32 << 20
# The sample is run through the model again, for its embeddings.
_MAX_SAMPLE_SECONDS = 10

Indices = NDArray[np.intp]


class SelectionLimits(NamedTuple):
    examples_per_class: int
    max_extreme_count: int
    """For the best examples of all classes together, and for the worst."""
    sample_size: int

    @classmethod
    def from_model(cls, manifest: Manifest, row_seconds: float) -> "SelectionLimits":
        value_count, class_count = manifest.input.value_count, len(manifest.classes)
        max_extreme_count = max(_MAX_EXTREME_VALUES // value_count, EXAMPLES_PER_STRIP)
        affordable_size = min(_MAX_SAMPLE_VALUES / value_count, _MAX_SAMPLE_SECONDS / row_seconds)
        return cls(
            int(np.clip(max_extreme_count // class_count, 1, EXAMPLES_PER_CLASS)),
            max_extreme_count,
            int(np.clip(affordable_size, EXAMPLES_PER_STRIP, _MAX_SAMPLE_SIZE)),
        )


@dataclass(frozen=True)
class ExampleSelector:
    limits: SelectionLimits
    rows: list[Values]
    """Separate arrays, so that adding a batch doesn't copy the earlier rows."""
    sources: NDArray[Any]
    random_keys: NDArray[np.float64]
    """The rows with the lowest keys are a uniform sample."""
    scores: EvaluationScores

    def add_batch(self, batch: "ExampleSelector") -> "ExampleSelector":
        return ExampleSelector(
            self.limits,
            self.rows + batch.rows,
            np.concatenate([self.sources, batch.sources]),
            np.concatenate([self.random_keys, batch.random_keys]),
            concatenate_scores([self.scores, batch.scores]),
        ).prune_rows()

    def prune_rows(self) -> "ExampleSelector":
        extremes = [self.select_best(), self.select_worst(), self.select_highest()]
        samples = [self.sample_per_class(), self.sample_rows()]
        kept = np.unique(np.concatenate([*extremes, *samples, self.select_mislabeled()]))
        # A view would keep its whole batch in memory.
        rows = [np.require(self.rows[index], requirements=["OWNDATA"]) for index in kept]
        scores = self.scores.select_rows(kept)
        return ExampleSelector(
            self.limits, rows, self.sources[kept], self.random_keys[kept], scores
        )

    def stack_rows(self, indices: Indices) -> Values:
        """Return floats, since batches may mix uint8 and floats."""
        return np.stack([convert_to_floats(self.rows[index]) for index in indices])

    def select_best(self) -> Indices:
        per_class, max_count, _ = self.limits
        return self._select_lowest(self.scores.score, per_class)[:max_count]

    def select_worst(self) -> Indices:
        per_class, max_count, _ = self.limits
        return self._select_lowest(-self.scores.score, per_class)[:max_count]

    def select_highest(self) -> Indices:
        return np.argsort(-self.scores.score, kind="stable")[:EXAMPLES_PER_STRIP]

    def sample_per_class(self) -> Indices:
        return self._select_lowest(self.random_keys, 1)[:EXAMPLES_PER_STRIP]

    def sample_rows(self) -> Indices:
        return self.random_keys.argsort()[: self.limits.sample_size]

    def select_mislabeled(self) -> Indices:
        """These score high as the claimed class and low as another; an outlier is high as both."""
        scores = self.scores
        # Differences below half of the threshold are uninformative.
        ratio = scores.score / np.maximum(scores.routed_score, 0.5)
        is_rerouted = (scores.claimed != UNLABELED) & (scores.claimed != scores.routed)
        indices = np.flatnonzero(is_rerouted & (ratio > 1))
        return indices[np.argsort(-ratio[indices], kind="stable")[:_MAX_MISLABELED]]

    def _select_lowest(self, keys: NDArray[Any], count_per_class: int) -> Indices:
        """Return each class's rows with the lowest `keys`, all in ascending order of `keys`."""
        classes = self.scores.class_indices
        order = np.lexsort((keys, classes))
        rank = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
        indices: Indices = order[rank < count_per_class]
        return indices[keys[indices].argsort(kind="stable")]
