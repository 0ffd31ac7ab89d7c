"""The public scoring API."""

import os
import time
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from oddsift.artifacts.model_directory import read_model
from oddsift.imaging.preparation import Picture, prepare_images
from oddsift.runtime.chunking import map_chunks
from oddsift.runtime.devices import select_device
from oddsift.runtime.loading import load_scorer
from oddsift.runtime.scoring import RawScores
from oddsift.schema.batch import Images
from oddsift.schema.explanation import Explanation
from oddsift.schema.images import Pixels
from oddsift.schema.labels import UNLABELED, ClassIndices, Labels
from oddsift.schema.model_input import Values
from oddsift.schema.stored_model import StoredModel
from oddsift.schema.verdicts import Verdicts

_MAX_WARM_UP_SECONDS = 1


class Detector:
    """A trained model on a device, with a labeled and a routed threshold for each class."""

    def __init__(self, model: StoredModel, device: str = "auto") -> None:
        self.manifest = model.manifest
        self.version = model.manifest.version
        self.device = select_device(device)
        self._scorer = load_scorer(model, self.device)
        self.model = self._scorer.model
        self.max_batch_rows = self.model.max_batch_rows
        pairs = [self.manifest.thresholds[label] for label in self.manifest.classes]
        self._thresholds = np.array([(pair.labelled, pair.routed) for pair in pairs], np.float32)

    @classmethod
    def load(cls, directory: str | os.PathLike[str], device: str = "auto") -> "Detector":
        return cls(read_model(directory), device)

    def prepare(self, pictures: Picture | Iterable[Picture]) -> Pixels:
        """Convert paths, encoded bytes or Pillow images to model input: one image per page."""
        return prepare_images(pictures, self.manifest.input)

    def score(self, images: Images, labels: Labels = None) -> Verdicts:
        """Score each image as the class in `labels` or, with no label, as the router predicts."""
        return self.score_rows(*self.manifest.validate_batch(images, labels))

    def explain(self, images: Images, labels: Labels = None) -> Explanation:
        """Return what `score` does, with each image's anomaly map, reconstruction and terms."""
        rows, claimed = self.manifest.validate_batch(images, labels)
        scores, routed_indices, deviations = self._scorer.compute_score_details(rows, claimed)
        chunks = map_chunks(self.model, self.model.explain_rows, rows, scores.class_indices)
        outputs = [chunk.reconstruction for chunk in chunks if chunk.reconstruction is not None]
        term_scores = deviations.T / self._get_thresholds(scores, claimed)
        return Explanation(
            verdicts=self._build_verdicts(scores, claimed),
            reconstruction=np.concatenate(outputs)[: len(rows)] if outputs else None,
            error=np.concatenate([chunk.anomaly_map for chunk in chunks])[: len(rows)],
            terms=dict(zip(self._scorer.reason_names, term_scores, strict=True)),
            best_label=self.manifest.label_encoder.labels[routed_indices],
        )

    def warm_up(self) -> None:
        """Initialize the kernels, and raise if a class can't be scored.

        A slow model with many classes would take minutes, so only its first classes are checked.
        """
        deadline = time.monotonic() + _MAX_WARM_UP_SECONDS
        class_indices = np.arange(UNLABELED, len(self.manifest.classes))
        for start in range(0, len(class_indices), self.max_batch_rows):
            claimed = class_indices[start : start + self.max_batch_rows]
            rows = np.zeros((len(claimed), self.manifest.input.value_count), np.uint8)
            self.score_rows(rows, claimed)
            if time.monotonic() > deadline:
                break

    def score_rows(self, rows: Values, claimed: ClassIndices) -> Verdicts:
        """Score the output of `Manifest.validate_batch`."""
        return self._build_verdicts(self._scorer.compute_scores(rows, claimed), claimed)

    def score_claimed_and_routed(
        self, rows: Values, claimed: ClassIndices
    ) -> tuple[Verdicts, Verdicts]:
        """Return `score_rows` with and without `claimed`. Only misrouted rows are scored twice."""
        unlabeled = np.full_like(claimed, UNLABELED)
        routed = self._scorer.compute_scores(rows, unlabeled)
        scores = RawScores._make(field.copy() for field in routed)
        if (is_misrouted := (claimed != UNLABELED) & (claimed != routed.class_indices)).any():
            rescored = self._scorer.compute_scores(rows[is_misrouted], claimed[is_misrouted])
            for name, values in rescored._asdict().items():
                getattr(scores, name)[is_misrouted] = values
        return self._build_verdicts(scores, claimed), self._build_verdicts(routed, unlabeled)

    def _build_verdicts(self, scores: RawScores, claimed: ClassIndices) -> Verdicts:
        return Verdicts(
            label=self.manifest.label_encoder.labels.take(scores.class_indices),
            mse=scores.mse,
            score=scores.deviation / self._get_thresholds(scores, claimed),
            reason_index=scores.reason_index,
            reason_names=self._scorer.reason_names,
            model=self.version,
        )

    def _get_thresholds(self, scores: RawScores, claimed: ClassIndices) -> NDArray[np.float32]:
        indices: NDArray[np.intp] = 2 * scores.class_indices + (claimed == UNLABELED)
        return self._thresholds.take(indices)
