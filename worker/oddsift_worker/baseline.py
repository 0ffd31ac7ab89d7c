"""The distribution of a model's calibration scores, against which drift is measured."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsift.artifacts.calibration_record import THRESHOLD_KINDS, CalibrationRecord
from oddsift.schema.labels import UNLABELED
from oddsift.schema.stored_model import StoredModel


class Baseline:
    """One score distribution per class and threshold kind (labeled or routed).

    The expected histogram weights them by the live traffic, so that a change in the mix of classes
    or kinds is not reported as score drift.
    """

    def __init__(self, model: StoredModel, bucket_bounds: Sequence[float]) -> None:
        manifest, record = model.manifest, CalibrationRecord.from_model(model)
        class_count, bucket_count = len(manifest.classes), len(bucket_bounds) + 1
        self._labels = manifest.label_encoder.labels
        self._label_order = self._labels.argsort()
        self.calibration_counts = np.bincount(record.routed.classes, minlength=class_count)
        self._bucket_fractions = np.empty((class_count, 2, bucket_count))
        self._mean_scores = np.empty((class_count, 2))
        for kind_index, kind in enumerate(THRESHOLD_KINDS):
            scores, class_indices = record.compute_scores(manifest, kind)
            for class_index in range(class_count):
                class_scores = scores[class_indices == class_index]
                class_scores = class_scores if len(class_scores) else scores
                buckets = np.searchsorted(bucket_bounds, class_scores)
                counts = np.bincount(buckets, minlength=bucket_count)
                self._bucket_fractions[class_index, kind_index] = counts / len(class_scores)
                self._mean_scores[class_index, kind_index] = class_scores.mean()

    def count_rows(self, labels: NDArray[Any], claimed: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the row count of each class and kind, with shape (classes, 2)."""
        sorted_indices = self._labels.searchsorted(labels, sorter=self._label_order)
        flat_indices = 2 * self._label_order[sorted_indices] + (claimed == UNLABELED)
        return np.bincount(flat_indices, minlength=self._mean_scores.size).reshape(-1, 2)

    def predict_histogram(self, row_counts: NDArray[np.intp]) -> tuple[NDArray[np.float64], float]:
        """Return the expected bucket counts and score sum for a result of `count_rows`."""
        flat_counts = row_counts.ravel()
        bucket_counts = flat_counts @ self._bucket_fractions.reshape(len(flat_counts), -1)
        return bucket_counts, float(flat_counts @ self._mean_scores.ravel())
