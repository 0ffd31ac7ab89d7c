"""The calibration set's scores, which a model stores for recalibration and drift detection."""

import zlib
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from oddsift.artifacts.weights import RECORD_PREFIX, decode_weights
from oddsift.errors import ModelError
from oddsift.schema.labels import ClassIndices
from oddsift.schema.manifest import Manifest
from oddsift.schema.model_input import InputSpec, Values
from oddsift.schema.stored_model import StoredModel
from oddsift.schema.tensors import Tensors

ThresholdKind = Literal["labelled", "routed"]
THRESHOLD_KINDS: tuple[ThresholdKind, ...] = get_args(ThresholdKind)

_CHECKSUMS_NAME = f"{RECORD_PREFIX}learned"


@dataclass(frozen=True)
class CalibrationScores:
    """The scores of held-out normal rows, before division by a threshold."""

    deviation: NDArray[np.float32]
    classes: ClassIndices
    groups: NDArray[np.intp] | None = None
    """Near-duplicate rows have the same ID. None in a record from an earlier release."""

    @property
    def group_count(self) -> int:
        return len(self if self.groups is None else np.unique(self.groups))

    def __len__(self) -> int:
        return len(self.deviation)

    def __getitem__(self, mask: NDArray[np.bool_]) -> "CalibrationScores":
        groups = None if self.groups is None else self.groups[mask]
        return CalibrationScores(self.deviation[mask], self.classes[mask], groups)


@dataclass(frozen=True)
class CalibrationRecord:
    labeled: CalibrationScores
    routed: CalibrationScores
    training_checksums: NDArray[np.uint32]
    """These identify the training rows, whose scores are biased low."""

    @property
    def group_count(self) -> int:
        return min(self.labeled.group_count, self.routed.group_count)

    @classmethod
    def from_model(cls, model: StoredModel) -> "CalibrationRecord":
        tensors = decode_weights(model)
        try:
            labeled, routed = (
                CalibrationScores(
                    tensors[f"{RECORD_PREFIX}{kind}.deviation"],
                    tensors[f"{RECORD_PREFIX}{kind}.classes"].astype(np.intp),
                    tensors.get(f"{RECORD_PREFIX}{kind}.groups"),
                )
                for kind in THRESHOLD_KINDS
            )
            return cls(labeled, routed, tensors[_CHECKSUMS_NAME].view(np.uint32))
        except KeyError as error:
            raise ModelError(f"the weights have no usable calibration record: {error}") from error

    def export_tensors(self) -> Tensors:
        tensors: Tensors = {_CHECKSUMS_NAME: self.training_checksums.view(np.int32)}
        for kind, scores in zip(THRESHOLD_KINDS, (self.labeled, self.routed), strict=True):
            tensors[f"{RECORD_PREFIX}{kind}.deviation"] = scores.deviation
            tensors[f"{RECORD_PREFIX}{kind}.classes"] = scores.classes.astype(np.int16)
            if scores.groups is not None:
                tensors[f"{RECORD_PREFIX}{kind}.groups"] = scores.groups.astype(np.int32)
        return tensors

    def compute_scores(
        self, manifest: Manifest, kind: ThresholdKind
    ) -> tuple[NDArray[np.float32], ClassIndices]:
        """Return the scores under `manifest`'s thresholds, and each one's class index."""
        scores = self.routed if kind == "routed" else self.labeled
        thresholds = [getattr(manifest.thresholds[label], kind) for label in manifest.classes]
        return scores.deviation / np.array(thresholds, np.float32)[scores.classes], scores.classes

    def is_unseen(self, rows: Values, input_spec: InputSpec) -> NDArray[np.bool_]:
        return np.isin(compute_checksums(rows, input_spec), self.training_checksums, invert=True)


def compute_checksums(rows: Values, input_spec: InputSpec) -> NDArray[np.uint32]:
    """Return each row's CRC-32, which is the same for an image as uint8 and as floats."""
    rows = input_spec.normalize_polarity(rows)
    quantized = ((row * 255).round().astype("u1") for row in rows) if rows.dtype == "f4" else rows
    return np.fromiter((zlib.crc32(row.tobytes()) for row in quantized), np.uint32, len(rows))
