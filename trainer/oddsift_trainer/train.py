"""Trains and calibrates a model of any family."""

import hashlib
import logging
from dataclasses import replace

import msgspec
import numpy as np
from msgspec import structs

from oddsift.artifacts.weights import encode_weights
from oddsift.runtime.devices import select_device
from oddsift.schema.batch import Images
from oddsift.schema.labels import Labels
from oddsift.schema.manifest import KIND, Calibration, Manifest, select_format
from oddsift.schema.model_input import InputSpec, TableInput
from oddsift.schema.stored_model import StoredModel
from oddsift.schema.training_verdict import VERDICT_KEY
from oddsift_trainer.calibration.contamination import MIN_SAMPLE_COUNT
from oddsift_trainer.calibration.fit_calibration import fit_calibration
from oddsift_trainer.calibration.scout import run_scout
from oddsift_trainer.calibration.thresholds import check_rate, compute_thresholds, get_default_rate
from oddsift_trainer.config.preset_loader import load_training_config
from oddsift_trainer.config.preset_selection import ConfigRequest
from oddsift_trainer.config.training_config import TrainingConfig
from oddsift_trainer.data.dataset import Dataset, flatten_training_rows, split_dataset
from oddsift_trainer.data.input_inference import infer_image_input, infer_row_input, summarize_rows
from oddsift_trainer.data.known_outliers import split_outliers
from oddsift_trainer.data.random_generator import RandomGenerator
from oddsift_trainer.data.rows import RowView, compute_row_checksums
from oddsift_trainer.engine.loss_curves import export_loss_curves
from oddsift_trainer.engine.training_context import (
    ProgressCallback,
    TrainingContext,
)
from oddsift_trainer.evaluation.verdict import assess_model
from oddsift_trainer.families.registry import get_fit_module

log = logging.getLogger(__name__)


def train_model(
    images: Images | RowView,
    labels: Labels = None,
    *,
    input_spec: InputSpec | None = None,
    preset: str | TrainingConfig | None = None,
    backbone: str | None = None,
    outliers: Images | RowView | None = None,
    false_alarm_rate: float | None = None,
    epochs: int | None = None,
    trust_data: bool | None = None,
    seed: int | None = None,
    device: str = "auto",
    progress: ProgressCallback = lambda _: None,
) -> StoredModel:
    """`input_spec` and `preset` are inferred from `images` by default.

    `outliers` are known defects. `trust_data` is whether images with extreme scores are normal;
    None decides from the data. A model near chance is returned too: see `get_training_failure`.
    """
    spec = input_spec or infer_image_input(images)
    rows = flatten_training_rows(images, spec)
    if isinstance(preset, TrainingConfig):
        config = preset if backbone is None else preset.with_backbone(backbone)
    else:
        summary = summarize_rows(rows, spec, labels)
        config = ConfigRequest(preset, backbone=backbone).load_config(summary)
    if not (input_spec or config.infers_digit_preparation):
        spec = infer_row_input(rows, spec.shape, centers_digits=False)
    config = config if seed is None else structs.replace(config, seed=seed)
    context = TrainingContext(RandomGenerator(config.seed, select_device(device)), progress)

    dataset, held_out_outliers = split_dataset(rows, labels, spec, config), None
    config = _adapt_config(config, dataset, epochs)
    if outliers is not None:
        outlier_rows = flatten_training_rows(outliers, spec)
        dataset, held_out_outliers = split_outliers(outlier_rows, dataset, config)
    get_fit_module(config.family).check_config(dataset, config)
    training_count, held_out_count = len(dataset.training), len(dataset.held_out)
    if false_alarm_rate is not None:
        check_rate(false_alarm_rate := float(false_alarm_rate), held_out_count, config.held_out)
    class_count = len(dataset.classes)
    log.info(
        f"training on {context.rng.device}: {training_count:,} images in {class_count} class"
        f"{'es' * (class_count > 1)}, and {held_out_count:,} more held out to set the thresholds"
    )

    seen_rows = (dataset.training.rows, dataset.unlabeled_rows)
    checksums = np.union1d(*(compute_row_checksums(subset, spec) for subset in seen_rows))
    if not trust_data:
        dataset, context = _remove_contamination(dataset, config, context, epochs, trust_data)
    model = get_fit_module(config.family).fit_model(dataset, config, context)

    rate = false_alarm_rate or get_default_rate(held_out_count)
    fitted = fit_calibration(model, dataset, config, held_out_outliers, rate, trust_data, checksums)
    settings = Calibration(false_alarm_rate, class_rates={}, trust_data=trust_data)
    record = fitted.scores.normal
    rate, thresholds = compute_thresholds(record, dataset.classes, settings)
    verdict = assess_model(fitted.scores, rate, [*thresholds.values()])

    tensors = model.export_tensors() | fitted.statistics._asdict() | record.export_tensors()
    network = msgspec.to_builtins(config.architecture)
    model_format = select_format(config.family, network, fitted.frame_checks, spec)
    weights = encode_weights(tensors | export_loss_curves(context.curves), model_format)
    manifest = Manifest(
        kind=KIND,
        format=model_format,
        classes=dataset.classes,
        input=spec,
        false_alarm_rate=rate,
        thresholds=thresholds,
        calibration=settings,
        terms=fitted.weights,
        family=config.family,
        network=network,
        frame_checks=fitted.frame_checks,
        training={
            "images": len(dataset.training),
            "left_out_images": training_count - len(dataset.training),
            "unlabelled_images": len(dataset.unlabeled_rows),
            "held_out_images": held_out_count,
            "held_out_accuracy": fitted.scores.accuracy,
            VERDICT_KEY: msgspec.to_builtins(verdict),
            "device": context.rng.device.type,
            **msgspec.to_builtins(config.export_settings()),
        },
        weights_sha256=hashlib.sha256(weights).hexdigest(),
    )
    # The round trip makes the manifest equal to the one that is later read from disk.
    return StoredModel(Manifest.from_yaml(manifest.to_yaml()), weights)


def _adapt_config(config: TrainingConfig, dataset: Dataset, epochs: int | None) -> TrainingConfig:
    config = config.adapt_to_input(dataset.input_spec)
    config = config if epochs is None else config.with_epochs(epochs)
    return config.without_term("other_class") if len(dataset.classes) == 1 else config


def _remove_contamination(
    dataset: Dataset,
    config: TrainingConfig,
    context: TrainingContext,
    epochs: int | None,
    trust_data: bool | None,
) -> tuple[Dataset, TrainingContext]:
    if not (scout := config.scout) or len(dataset.training) < MIN_SAMPLE_COUNT:
        return dataset, context
    if scout.preset:
        is_table = isinstance(dataset.input_spec, TableInput)
        config = load_training_config(scout.preset, for_table=is_table)
        config = _adapt_config(config, dataset, epochs)
    mask = run_scout(dataset, config, scout, context, keep_variants=trust_data is None)
    if not mask.any():
        return dataset, context
    log.warning(
        f"left out {mask.sum():,} training images ({mask.mean():.1%}) that have extreme "
        "scores. If they are normal, pass --trust-data."
    )
    context = replace(context, trim_fraction=scout.final_trim_fraction)
    return replace(dataset, training=dataset.training[~mask]), context
