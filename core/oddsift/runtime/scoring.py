"""Normalizes and combines a model's terms. The trainer, `scan` and the worker all use this."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import astuple
from numpy.typing import NDArray
from torch import Tensor

from oddsift.errors import ModelError
from oddsift.models.protocol import AnomalyModel
from oddsift.runtime.chunking import download_results, map_chunks
from oddsift.runtime.devices import upload_array
from oddsift.runtime.frame_checks import FAULT_DEVIATION, FAULT_NAMES, NO_FAULT, detect_faults
from oddsift.schema.images import Shape
from oddsift.schema.labels import ClassIndices
from oddsift.schema.manifest import FrameChecks, TermWeights
from oddsift.schema.model_input import Values


class TermStatistics(NamedTuple):
    """Each is (classes, terms). The field names are the tensor names."""

    term_center: NDArray[np.float32]
    term_scale: NDArray[np.float32]


class RawScores(NamedTuple):
    class_indices: ClassIndices
    mse: NDArray[np.float32]
    deviation: NDArray[np.float32]
    """The softplus of the largest weighted term: the score before division by the threshold."""
    reason_index: NDArray[np.uint8]


class ScoreDetails(NamedTuple):
    scores: RawScores
    routed_indices: ClassIndices
    deviations: NDArray[np.float32]  # (rows, reasons)


class Scorer:
    def __init__(
        self,
        model: AnomalyModel,
        weights: Mapping[str, TermWeights],
        statistics: TermStatistics,
        shape: Shape = (),
        frame_checks: FrameChecks | None = None,
    ) -> None:
        """`shape` is one image's, which only `frame_checks` needs."""
        self.model, names = model, model.term_names
        self._shape, self._frame_checks = shape, frame_checks
        weighted_names = tuple(name for name in names if name in weights)
        self.reason_names = weighted_names + (FAULT_NAMES if frame_checks else ())
        self._reason_terms = torch.tensor([*map(names.index, weighted_names)], device=model.device)
        # Without an `error` term every error weight is 0, so any index will do.
        self._error_term = names.index("error") if "error" in names else 0
        create_tensor = partial(torch.tensor, dtype=torch.float32, device=model.device)
        self._center, self._scale = map(create_tensor, statistics)
        table = create_tensor([astuple(weights[name]) for name in weighted_names])
        self._weights, self._error_weights, self._handicaps = table.T[..., None]

    def compute_scores(self, rows: Values, claimed: ClassIndices) -> RawScores:
        chunks = map_chunks(self.model, self._score_chunk, rows, claimed)
        scores = RawScores(*download_results(chunks, len(rows)))
        _check_finite(scores.deviation)
        self._flag_faults(rows, scores.deviation, scores.reason_index)
        return scores

    def compute_score_details(self, rows: Values, claimed: ClassIndices) -> ScoreDetails:
        chunks = map_chunks(self.model, partial(self._score_chunk, in_detail=True), rows, claimed)
        *fields, routed_indices, deviations = download_results(chunks, len(rows))
        scores = RawScores(*fields)
        _check_finite(scores.deviation)
        deviations = np.pad(deviations, ((0, 0), (0, len(self.reason_names) - deviations.shape[1])))
        faulty = self._flag_faults(rows, scores.deviation, scores.reason_index)
        # The fault stays the largest term, however large the model's own terms are.
        deviations[faulty] = deviations[faulty].clip(max=FAULT_DEVIATION - 1)
        deviations[faulty, scores.reason_index[faulty]] = FAULT_DEVIATION
        return ScoreDetails(scores, routed_indices, deviations)

    @torch.inference_mode()
    def compute_deviations(
        self, terms: Values, class_indices: ClassIndices, rows: Values | None = None
    ) -> NDArray[np.float32]:
        """Return `deviation` from the (rows, terms) raw values, with no call of the model.

        The frame checks are included only if `rows` is given.
        """
        tensors = (upload_array(array, self.model.device) for array in (terms.T, class_indices))
        deviation = _apply_softplus(self._normalize_terms(*tensors).amax(0)).numpy(force=True)
        if rows is not None:
            self._flag_faults(rows, deviation, np.empty(len(rows), np.uint8))
        return deviation

    def _flag_faults(
        self, rows: Values, deviation: NDArray[np.float32], reason_index: NDArray[np.uint8]
    ) -> NDArray[np.intp]:
        """Overwrite both arrays at the indices of the faulty frames, and return those indices."""
        if (limits := self._frame_checks) is None:
            return np.empty(0, np.intp)
        indices: NDArray[np.intp] = np.flatnonzero(deviation >= limits.min_deviation)
        if not len(indices):
            return indices

        def check_chunk(chunk: Values, _: ClassIndices) -> list[Tensor]:
            # Not the model's inputs, since `preprocess_rows` may invert or standardize them.
            return [detect_faults(upload_array(chunk, self.model.device), self._shape, limits)]

        checked_rows = rows if len(indices) == len(rows) else rows[indices]
        chunks = map_chunks(self.model, check_chunk, checked_rows, indices)
        (faults,) = download_results(chunks, len(indices))
        is_faulty: NDArray[np.bool_] = faults != NO_FAULT
        indices = indices[is_faulty]
        deviation[indices] = FAULT_DEVIATION
        reason_index[indices] = len(self._reason_terms) + faults[is_faulty]
        return indices

    def _score_chunk(
        self, rows: Values, claimed: ClassIndices, in_detail: bool = False
    ) -> tuple[Tensor, ...]:
        output = self.model.compute_terms(*upload_inputs(self.model, rows, claimed))
        weighted_terms = self._normalize_terms(output.terms, output.class_indices)
        max_term, reason_index = weighted_terms.max(0)
        # The sum propagates a NaN or infinity in a term that is not the maximum.
        deviation = _apply_softplus(max_term) + 0 * output.terms.sum(0)
        scores = (output.class_indices, output.mse, deviation, reason_index.to(torch.uint8))
        if in_detail:
            return *scores, output.routed_indices, _apply_softplus(weighted_terms).T
        return scores

    def _normalize_terms(self, terms: Tensor, class_indices: Tensor) -> Tensor:
        """Return (reasons, rows): each term's weighted z-score within the row's class."""
        center = self._center.index_select(0, class_indices)
        scale = self._scale.index_select(0, class_indices)
        z_scores = (terms - center.T) / scale.T
        weighted: Tensor = z_scores.index_select(0, self._reason_terms) * self._weights
        return weighted.add_(z_scores[self._error_term] * self._error_weights - self._handicaps)


def upload_inputs(
    model: AnomalyModel, rows: Values, classes: ClassIndices
) -> tuple[Tensor, Tensor]:
    device = model.device
    return upload_array(model.preprocess_rows(rows), device), upload_array(classes, device)


def compute_raw_terms(
    model: AnomalyModel, rows: Values, claimed: ClassIndices
) -> tuple[Values, ClassIndices]:
    """Return the unnormalized (rows, terms) values, and the class that each row was scored as."""

    def compute_chunk(rows: Values, claimed: ClassIndices) -> list[Tensor]:
        output = model.compute_terms(*upload_inputs(model, rows, claimed))
        return [output.terms.T.contiguous(), output.class_indices]

    terms, classes = download_results(map_chunks(model, compute_chunk, rows, claimed), len(rows))
    _check_finite(terms)
    return terms, classes


def compute_embeddings(model: AnomalyModel, rows: Values, classes: ClassIndices) -> Values:
    def embed_chunk(rows: Values, classes: ClassIndices) -> list[Tensor]:
        return [model.compute_embeddings(*upload_inputs(model, rows, classes))]

    return download_results(map_chunks(model, embed_chunk, rows, classes), len(rows))[0]


def _apply_softplus(values: Tensor) -> Tensor:
    """Softplus is monotonic and positive, so that dividing by a threshold is meaningful.

    torch's own rounds the last few elements of a tensor differently from the rest.
    """
    return values.abs().neg_().exp_().log1p_().add_(values.relu())


def _check_finite(values: Values) -> None:
    if not np.isfinite(values).all():
        raise ModelError("the model computed NaN or infinity; expected a finite score")
