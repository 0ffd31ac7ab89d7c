"""Measures a model's false positive rate and recall, and compares it with a baseline model."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from oddsift.errors import InputError
from oddsift.runtime.detector import Detector
from oddsift.schema.batch import Batch
from oddsift.schema.labels import UNLABELED, ClassIndices, Label
from oddsift.schema.manifest import Manifest
from oddsift.schema.model_input import Values
from oddsift.schema.stored_model import StoredModel
from oddsift.schema.verdicts import is_outlier
from oddsift_trainer.calibration.leakage import exclude_training_rows
from oddsift_trainer.evaluation import results


class EvaluationScores(NamedTuple):
    """Each row's score with its label if it has one, without it, and under the baseline model."""

    claimed: ClassIndices
    score: NDArray[np.float32]
    routed: ClassIndices
    routed_score: NDArray[np.float32]
    baseline_score: NDArray[np.float32]
    reason: NDArray[np.object_]

    def select_rows(self, selection: NDArray[Any]) -> "EvaluationScores":
        return EvaluationScores._make(field[selection] for field in self)

    @property
    def class_indices(self) -> ClassIndices:
        return np.where(self.claimed == UNLABELED, self.routed, self.claimed)


def evaluate_model(
    model: StoredModel,
    normal: Iterable[Batch],
    outliers: Mapping[str, Iterable[Batch]] | None = None,
    against: StoredModel | None = None,
    device: str = "auto",
) -> results.Evaluation:
    """`outliers` maps a name to each outlier set. `model`'s training rows are excluded."""
    detector, manifest = Detector(model, device), model.manifest
    baseline = Detector(against, device) if against else None
    if against and against.manifest.input.fingerprint != manifest.input.fingerprint:
        raise InputError(
            f"the models take different input: {manifest.input}, and {against.manifest.input}"
        )
    chunks = exclude_training_rows(model, normal)
    normal_scores = concatenate_scores([score_rows(detector, baseline, *chunk) for chunk in chunks])
    outlier_scores = score_outlier_sets(detector, baseline, outliers or {})
    return summarize_scores(manifest, baseline, normal_scores, outlier_scores)


def score_outlier_sets(
    detector: Detector, baseline: Detector | None, outliers: Mapping[str, Iterable[Batch]]
) -> dict[str, EvaluationScores]:
    scores_by_name = {}
    for name, batches in outliers.items():
        chunks = (detector.manifest.validate_batch(batch.images, batch.labels) for batch in batches)
        scores = [score_rows(detector, baseline, *chunk) for chunk in chunks if len(chunk[0])]
        if not scores:
            raise InputError(f"there are no outliers in {name}")
        scores_by_name[name] = concatenate_scores(scores)
    return scores_by_name


def summarize_scores(
    manifest: Manifest,
    baseline: Detector | None,
    normal: EvaluationScores,
    outlier_sets: dict[str, EvaluationScores],
) -> results.Evaluation:
    classes = list(manifest.classes)
    recalls = [_compute_recall(name, scores, normal) for name, scores in outlier_sets.items()]
    outliers = concatenate_scores([*outlier_sets.values()]) if outlier_sets else None
    if outliers and len(outlier_sets) > 1:
        recalls.append(_compute_recall(None, outliers, normal))
    comparison = None
    if baseline:
        changes = (
            _count_changes(scores, classes) if scores else [] for scores in (normal, outliers)
        )
        comparison = results.Comparison(baseline.version, *changes)
    false_alarms = _count_false_alarms(normal, manifest)
    router = _compute_router_metrics(normal, classes)
    return results.Evaluation(manifest.version, classes, false_alarms, recalls, router, comparison)


def score_rows(
    detector: Detector, baseline: Detector | None, rows: Values, claimed: ClassIndices
) -> EvaluationScores:
    encoder = detector.manifest.label_encoder
    verdicts, routed = detector.score_claimed_and_routed(rows, claimed)
    baseline_score = verdicts.score
    if baseline:
        # The baseline routes a row whose class it lacks. The last entry maps UNLABELED, -1.
        indices = {str(label): index for index, label in enumerate(baseline.manifest.classes)}
        mapping = [indices.get(str(label), UNLABELED) for label in encoder.labels]
        baseline_score = baseline.score_rows(rows, np.array([*mapping, UNLABELED])[claimed]).score
    routed_indices = encoder.encode_labels(routed.label.tolist(), len(rows))
    reason = np.array(verdicts.reason_names, object)[verdicts.reason_index]  # 8 bytes a row
    return EvaluationScores(
        claimed, verdicts.score, routed_indices, routed.score, baseline_score, reason
    )


def concatenate_scores(chunks: list[EvaluationScores]) -> EvaluationScores:
    return EvaluationScores(*map(np.concatenate, zip(*chunks, strict=True)))


def get_roc_inputs(
    outliers: EvaluationScores, normal: EvaluationScores
) -> tuple[NDArray[np.bool_], NDArray[np.float32]]:
    # Labeled and routed scores have different thresholds, so compare scores of one kind.
    normal_scores = normal.routed_score if (outliers.claimed == UNLABELED).all() else normal.score
    truth = np.repeat([False, True], [len(normal_scores), len(outliers.score)])
    return truth, np.concatenate([normal_scores, outliers.score])


def _count_flags(scores: NDArray[np.float32]) -> results.FlagCounts:
    flag_count = int(is_outlier(scores).sum())
    rate = flag_count / len(scores) if len(scores) else None
    return results.FlagCounts(len(scores), flag_count, rate)


def _count_false_alarms(scores: EvaluationScores, manifest: Manifest) -> list[results.FalseAlarms]:
    rows = [
        results.FalseAlarms(
            label,
            manifest.get_false_alarm_rate(label),
            _count_flags(scores.score[scores.claimed == index]),
            _count_flags(scores.routed_score[scores.routed == index]),
        )
        for index, label in enumerate(manifest.classes)
    ]
    rate = np.average([row.asked for row in rows], weights=[row.unlabelled.images for row in rows])
    labeled = _count_flags(scores.score[scores.claimed != UNLABELED])
    routed = _count_flags(scores.routed_score)
    return [*rows, results.FalseAlarms(None, round(float(rate), 12), labeled, routed)]


def _compute_recall(
    name: str | None, outliers: EvaluationScores, normal: EvaluationScores
) -> results.RecallMetrics:
    auroc = float(metrics.roc_auc_score(*get_roc_inputs(outliers, normal)))
    flags = _count_flags(outliers.score)
    return results.RecallMetrics(
        name, flags.images, flags.flagged, flags.flagged / flags.images, auroc
    )


def _compute_router_metrics(
    scores: EvaluationScores, classes: list[Label]
) -> results.RouterMetrics | None:
    has_label = scores.claimed != UNLABELED
    if len(classes) == 1 or not has_label.any():
        return None
    claimed, routed = scores.claimed[has_label], scores.routed[has_label]
    confusion = metrics.confusion_matrix(claimed, routed, labels=range(len(classes)))
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        claimed, routed, average="macro", zero_division=0
    )
    return results.RouterMetrics(
        accuracy=float((claimed == routed).mean()),
        precision=float(precision),
        recall=float(recall),
        f1=float(f1),
        confusion=confusion.tolist(),
        absent=[classes[index] for index in np.flatnonzero(confusion.sum(1) == 0)],
        never_predicted=[classes[index] for index in np.flatnonzero(confusion.sum(0) == 0)],
    )


def _count_changes(scores: EvaluationScores, classes: list[Label]) -> list[results.VerdictChanges]:
    indices = scores.class_indices
    flags, baseline_flags = is_outlier(scores.score), is_outlier(scores.baseline_score)
    groups = (indices, indices[flags & ~baseline_flags], indices[baseline_flags & ~flags])
    counts = np.array([np.bincount(group, minlength=len(classes)) for group in groups]).T
    rows = zip([*classes, None], [*counts.tolist(), counts.sum(0).tolist()], strict=True)
    return [results.VerdictChanges(label, *row) for label, row in rows]
