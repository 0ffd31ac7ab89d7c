"""Scores the report's input, and collects the metrics and examples that it shows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_curve

from oddsift.artifacts.calibration_record import CalibrationRecord
from oddsift.errors import InputError
from oddsift.runtime.cost import measure_row_seconds
from oddsift.runtime.detector import Detector
from oddsift.runtime.scoring import compute_embeddings
from oddsift.schema.batch import Batch
from oddsift.schema.images import convert_to_floats
from oddsift.schema.labels import ClassIndices, Label
from oddsift.schema.manifest import Manifest
from oddsift.schema.model_input import TableInput, Values
from oddsift.schema.stored_model import StoredModel
from oddsift_trainer.calibration.term_statistics import compute_center_and_scale
from oddsift_trainer.engine.loss_curves import LossCurves, load_loss_curves
from oddsift_trainer.evaluation import evaluate
from oddsift_trainer.evaluation.results import Evaluation
from oddsift_trainer.report.example_selector import (
    EXAMPLES_PER_STRIP,
    ExampleSelector,
    Indices,
    SelectionLimits,
)


class Example(NamedTuple):
    source: str
    label: Label
    score: float
    reason: str
    routed_label: Label
    routed_score: float
    original: Values
    reconstruction: Values | None = None
    error: NDArray[np.float32] | None = None
    """The anomaly map, if the report shows it."""


class ClassExtremes(NamedTuple):
    label: Label
    best: list[Example]
    worst: list[Example]


class ValuesByClass(NamedTuple):
    values: NDArray[np.float32]
    classes: ClassIndices


@dataclass
class ReportData:
    manifest: Manifest
    parameter_count: int
    is_per_class: bool
    curves: LossCurves
    scores: ValuesByClass
    """Of the rows that the metrics count or, with no input, of the calibration set."""
    row_count: int = 0
    training_row_count: int = 0
    """The metrics exclude these rows, unless there are no others."""
    column_scales: list[float] = field(default_factory=list)
    evaluation: Evaluation | None = None
    extremes: list[ClassExtremes] = field(default_factory=list)
    """With many classes of large images, this has only the classes with the highest scores."""
    random_examples: list[Example] = field(default_factory=list)
    worst_examples: list[Example] = field(default_factory=list)
    mislabeled: list[Example] = field(default_factory=list)
    embeddings: ValuesByClass | None = None
    roc: dict[str, tuple[NDArray[Any], NDArray[Any]]] = field(default_factory=dict)


def collect_report_data(
    stored: StoredModel,
    normal: Iterable[Batch] | None,
    outliers: Mapping[str, Iterable[Batch]],
    device: str,
) -> ReportData:
    manifest, record = stored.manifest, CalibrationRecord.from_model(stored)
    detector = Detector(stored, "cpu" if normal is None else device)
    model, curves = detector.model, load_loss_curves(stored)
    scores = ValuesByClass(*record.compute_scores(manifest, "routed"))
    data = ReportData(manifest, model.parameter_count, model.is_per_class, curves, scores)
    if normal is None:
        return data

    all_scores, is_unseen, selector = _score_batches(detector, record, normal)
    normal_scores = all_scores.select_rows(is_unseen) if is_unseen.any() else all_scores
    outlier_sets = evaluate.score_outlier_sets(detector, None, outliers)
    data.row_count, data.training_row_count = len(is_unseen), int((~is_unseen).sum())
    data.scores = ValuesByClass(normal_scores.score, normal_scores.class_indices)
    data.evaluation = evaluate.summarize_scores(manifest, None, normal_scores, outlier_sets)
    for name, outlier_scores in outlier_sets.items():
        data.roc[name] = roc_curve(*evaluate.get_roc_inputs(outlier_scores, normal_scores))[:2]
    _add_examples(data, detector, selector)
    sample = selector.sample_rows()
    rows, classes = selector.stack_rows(sample), selector.scores.class_indices[sample]
    data.embeddings = ValuesByClass(compute_embeddings(model, rows, classes), classes)
    if isinstance(manifest.input, TableInput):
        data.column_scales = compute_center_and_scale(rows)[1].tolist()
    return data


def _score_batches(
    detector: Detector, record: CalibrationRecord, normal: Iterable[Batch]
) -> tuple[evaluate.EvaluationScores, NDArray[np.bool_], ExampleSelector]:
    manifest, rng = detector.manifest, np.random.default_rng(0)
    scores, is_unseen, selector, row_count = [], [], None, 0
    limits = SelectionLimits.from_model(manifest, measure_row_seconds(detector))
    for batch in normal:
        rows, claimed = manifest.validate_batch(batch.images, batch.labels)
        scores.append(evaluate.score_rows(detector, None, rows, claimed))
        is_unseen.append(record.is_unseen(rows, manifest.input))
        numbers = map("#{}".format, range(row_count, row_count + len(rows)))
        sources = np.array([*numbers] if batch.sources is None else batch.sources, object)
        candidates = ExampleSelector(limits, [*rows], sources, rng.random(len(rows)), scores[-1])
        selector = selector.add_batch(candidates) if selector else candidates.prune_rows()
        row_count += len(rows)
    if not (selector and row_count):
        raise InputError("there are no normal images")
    return evaluate.concatenate_scores(scores), np.concatenate(is_unseen), selector


def _add_examples(data: ReportData, detector: Detector, selector: ExampleSelector) -> None:
    scores, class_indices = selector.scores, selector.scores.class_indices
    classes, input_spec = data.manifest.classes, data.manifest.input

    def build_examples(indices: Indices, with_maps: bool) -> list[Example]:
        examples = [
            Example(
                source=str(selector.sources[row]),
                label=classes[class_indices[row]],
                score=float(scores.score[row]),
                reason=scores.reason[row],
                routed_label=classes[scores.routed[row]],
                routed_score=float(scores.routed_score[row]),
                original=selector.rows[row].reshape(input_spec.shape),
            )
            for row in indices
        ]
        if not (with_maps and examples):
            return examples
        labels = [classes[index] if index >= 0 else None for index in scores.claimed[indices]]
        explanation = detector.explain(selector.stack_rows(indices), labels)
        outputs = repeat(None) if explanation.reconstruction is None else explanation.reconstruction
        return [
            example._replace(
                original=convert_to_floats(example.original), reconstruction=output, error=error
            )
            for example, output, error in zip(examples, outputs, explanation.error, strict=False)
        ]

    # Every row of a table is shaded by its errors. An image has its map only in the two strips.
    is_table = isinstance(input_spec, TableInput)
    by_class = {label: ClassExtremes(label, [], []) for label in classes}
    for example in build_examples(selector.select_best(), with_maps=is_table):
        by_class[example.label].best.append(example)
    for example in build_examples(selector.select_worst(), with_maps=is_table):
        by_class[example.label].worst.append(example)
    shows_all = len(classes) <= selector.limits.max_extreme_count
    data.extremes = [entry for entry in by_class.values() if shows_all or entry.worst]
    data.mislabeled = build_examples(selector.select_mislabeled(), with_maps=is_table)
    data.worst_examples = build_examples(selector.select_highest(), with_maps=True)

    per_class, sample = selector.sample_per_class(), selector.sample_rows()
    indices = np.concatenate([per_class, sample[~np.isin(sample, per_class)]])[:EXAMPLES_PER_STRIP]
    indices = indices[class_indices[indices].argsort(kind="stable")]
    data.random_examples = build_examples(indices, with_maps=True)
