"""Recomputes a trained model's thresholds."""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from oddsift.artifacts.calibration_record import CalibrationRecord, CalibrationScores
from oddsift.artifacts.weights import decode_weights, encode_weights
from oddsift.errors import InputError
from oddsift.runtime.devices import select_device
from oddsift.runtime.loading import load_scorer
from oddsift.schema.batch import Batch
from oddsift.schema.labels import UNLABELED, Label
from oddsift.schema.manifest import Calibration, FrameChecks, Manifest
from oddsift.schema.stored_model import StoredModel
from oddsift.schema.training_verdict import VERDICT_KEY
from oddsift_trainer.calibration.frame_limits import relax_frame_checks
from oddsift_trainer.calibration.intervals import compute_rate_interval, log_rate_interval
from oddsift_trainer.calibration.leakage import exclude_training_rows
from oddsift_trainer.calibration.thresholds import (
    check_rate_range,
    compute_thresholds,
    get_min_sample_count,
)
from oddsift_trainer.data.near_duplicates import compute_spectra, find_groups

log = logging.getLogger(__name__)


def calibrate_model(
    model: StoredModel,
    normal: Iterable[Batch] | None = None,
    *,
    false_alarm_rate: float | None = None,
    class_rates: Mapping[Label, float] | None = None,
    trust_data: bool | None = None,
    device: str = "auto",
) -> StoredModel:
    """Compute every threshold from `normal`, or from the stored calibration scores if it is None.

    `false_alarm_rate` applies to every class not in `class_rates`. A setting that is None is kept.
    """
    manifest, record, weights = model.manifest, CalibrationRecord.from_model(model), model.weights
    previous = manifest.calibration
    kept_rates = previous.class_rates if false_alarm_rate is None else {}
    settings = Calibration(
        asked_rate=previous.asked_rate if false_alarm_rate is None else float(false_alarm_rate),
        class_rates=kept_rates | _resolve_class_rates(class_rates or {}, manifest),
        trust_data=previous.trust_data if trust_data is None else trust_data,
    )
    if normal is not None:
        record, frame_checks = _update_record(model, record, normal, settings.trust_data, device)
        manifest = structs.replace(manifest, frame_checks=frame_checks)
        rate = manifest.false_alarm_rate if settings.asked_rate is None else settings.asked_rate
        _check_sample_size(record, [rate, *settings.class_rates.values()])
        weights = encode_weights(decode_weights(model) | record.export_tensors(), manifest.format)
    rate, thresholds = compute_thresholds(record, manifest.classes, settings)
    log_rate_interval(rate, record.group_count)
    manifest = structs.replace(
        manifest,
        false_alarm_rate=rate,
        thresholds=thresholds,
        calibration=settings,
        training=_update_verdict(manifest.training, rate, record.group_count),
        weights_sha256=hashlib.sha256(weights).hexdigest(),
    )
    return StoredModel(manifest, weights)


def _check_sample_size(record: CalibrationRecord, rates: list[float]) -> None:
    """`compute_thresholds` would raise a default rate to what a small sample supports."""
    for rate in rates:
        check_rate_range(rate)
    min_count = get_min_sample_count(rate := min(rates))
    for scores, noun in ((record.routed, "images"), (record.labeled, "labeled images")):
        if len(scores) < min_count:
            raise InputError(
                f"a false-alarm rate of {rate:g} needs {min_count:,} {noun} that the model "
                f"was not trained on, and there are {len(scores):,}: add images, or ask for a "
                "higher rate with --false-alarm-rate. The model is unchanged"
            )


def _resolve_class_rates(rates: Mapping[Label, float], manifest: Manifest) -> dict[Label, float]:
    names = {str(label): label for label in manifest.classes}
    if unknown := [label for label in rates if str(label) not in names]:
        raise InputError(f"a rate is given for {unknown[0]!r}, which is not a class of the model")
    return {names[str(label)]: float(rate) for label, rate in rates.items()}


def _update_verdict(training: dict[str, Any], rate: float, group_count: int) -> dict[str, Any]:
    if not isinstance(verdict := training.get(VERDICT_KEY), dict):
        return training
    interval = [*compute_rate_interval(rate, group_count)]
    return training | {VERDICT_KEY: verdict | {"false_alarm_interval": interval}}


def _update_record(
    model: StoredModel,
    record: CalibrationRecord,
    normal: Iterable[Batch],
    trust_data: bool | None,
    device: str,
) -> tuple[CalibrationRecord, FrameChecks | None]:
    """With `trust_data`, the returned frame checks pass every image of `normal`."""
    manifest, frame_checks, batches = model.manifest, model.manifest.frame_checks, []
    if trust_data:
        model = replace(model, manifest=structs.replace(manifest, frame_checks=None))
    scorer = load_scorer(model, select_device(device))
    for rows, claimed in exclude_training_rows(model, normal):
        if trust_data and frame_checks:
            frame_checks = relax_frame_checks(frame_checks, rows, manifest.input.shape)
        routed = scorer.compute_scores(rows, np.full(len(rows), UNLABELED))
        # With one class, every row has an implicit label.
        claimed = routed.class_indices if len(manifest.classes) == 1 else claimed
        deviation = routed.deviation.copy()
        if (is_misrouted := (claimed != UNLABELED) & (claimed != routed.class_indices)).any():
            rescored = scorer.compute_scores(rows[is_misrouted], claimed[is_misrouted])
            deviation[is_misrouted] = rescored.deviation
        spectra = compute_spectra(rows, manifest.input)
        batches.append((deviation, claimed, routed.deviation, routed.class_indices, spectra))
    fields = map(np.concatenate, zip(*batches, strict=True))
    deviation, claimed, routed_deviation, routed_classes, spectra = fields
    has_label = claimed != UNLABELED
    groups = find_groups(spectra, np.where(has_label, claimed, routed_classes))
    record = replace(record, routed=CalibrationScores(routed_deviation, routed_classes, groups))
    if has_label.any():
        record = replace(record, labeled=CalibrationScores(deviation, claimed, groups)[has_label])
    else:
        log.warning(
            "these images have no labels, so the stored scores still set the labeled thresholds"
        )
    return record, frame_checks
