"""Fits the standardizer, then trains the autoencoders and the router."""

import numpy as np
import torch
from torch import Tensor

from oddsift.models.components.autoencoders import Autoencoders
from oddsift.models.protocol import AnomalyModel
from oddsift.models.standardized_autoencoder.model import (
    StandardizedAutoencoder,
    StandardizedNetworks,
)
from oddsift.models.standardized_autoencoder.standardizer import Standardizer
from oddsift.schema.model_input import TableInput, Values
from oddsift_trainer.calibration.term_statistics import compute_center_and_scale
from oddsift_trainer.config.training_config import StageConfig
from oddsift_trainer.data.dataset import Dataset
from oddsift_trainer.data.random_generator import RandomGenerator
from oddsift_trainer.engine.training_context import TrainingContext
from oddsift_trainer.engine.training_loop import StagePlan, TrainingLoop
from oddsift_trainer.families.components.trainer import (
    STATISTICS_SAMPLE_ROWS,
    RoutedTrainer,
    check_network_size,
)
from oddsift_trainer.families.standardized_autoencoder.config import FamilyConfig

# Training inputs are clipped to this z-score, so that an outlier doesn't dominate the loss.
_MAX_Z_SCORE = 10
# The scale of a constant column, relative to its value, which makes any real change an outlier.
_CONSTANT_COLUMN_SCALE = 1e-6
# A pixel that is constant in the training split still varies occasionally in normal images.
_MIN_PIXEL_SCALE = 0.1
# In standardized units. A small class underestimates its scale.
_MIN_COLUMN_CLASS_SCALE, _MIN_PIXEL_CLASS_SCALE = 0.05, 0.5


class _StandardizedTrainer(RoutedTrainer):
    networks: StandardizedNetworks

    @property
    def uses_class_units(self) -> bool:
        """Per-class z-scores keep a low-variance class's errors from vanishing in the loss."""
        is_dense = all(spec.kind == "dense" for spec in self.networks.autoencoders.specs)
        return is_dense and not self.networks.architecture.autoencoder.shared

    def transform_batches(self, batches: Tensor, plan: StagePlan, rng: RandomGenerator) -> Tensor:
        if self.uses_class_units:
            networks = self.networks
            batches = (batches - networks.class_center[:, None]) / networks.class_scale[:, None]
        return batches.clamp(-_MAX_Z_SCORE, _MAX_Z_SCORE)

    def transform_router_batch(self, rows: Tensor, plan: StagePlan, rng: RandomGenerator) -> Tensor:
        return rows.clamp(-_MAX_Z_SCORE, _MAX_Z_SCORE)

    def corrupt_inputs(self, rows: Tensor, stage: StageConfig, rng: RandomGenerator) -> Tensor:
        if not (stage.noise or stage.dropout):
            return rows
        keep_mask = rng.sample_uniform(*rows.shape) >= stage.dropout
        return (rows + stage.noise * rng.sample_normal(*rows.shape)) * keep_mask


def check_config(dataset: Dataset, config: FamilyConfig) -> None:
    check_network_size(StandardizedNetworks, config.architecture, dataset)


def fit_model(dataset: Dataset, config: FamilyConfig, context: TrainingContext) -> AnomalyModel:
    input_spec = dataset.input_spec
    networks = StandardizedNetworks(config.architecture, input_spec.shape, len(dataset.classes))
    standardizer = _fit_statistics(networks.to(context.rng.device), dataset)

    def preprocess_rows(rows: Values) -> Values:
        return standardizer.standardize_rows(input_spec.normalize_polarity(rows))

    loop = TrainingLoop.from_dataset(dataset, preprocess_rows, context)
    trainer = _StandardizedTrainer(networks, loop)
    trainer.fit_autoencoders(config.autoencoder.training)
    if trainer.uses_class_units:
        _fold_class_statistics(networks)
    trainer.fit_router(config.router.standalone_stage)
    _fit_mean_errors(networks, loop)
    return StandardizedAutoencoder(networks, standardizer, input_spec)


def _fit_statistics(networks: StandardizedNetworks, dataset: Dataset) -> Standardizer:
    rows = dataset.input_spec.normalize_polarity(np.asarray(dataset.training.rows))
    if isinstance(dataset.input_spec, TableInput):
        estimate, min_class_scale = compute_center_and_scale, _MIN_COLUMN_CLASS_SCALE
        center, scale = estimate(rows)
        scale = np.where(scale > 0, scale, _CONSTANT_COLUMN_SCALE * np.maximum(abs(center), 1))
    else:
        estimate, min_class_scale = _compute_pixel_statistics, _MIN_PIXEL_CLASS_SCALE
        center, scale = estimate(rows)
        scale = scale.clip(min=_MIN_PIXEL_SCALE)
    standardizer = Standardizer(center, scale)

    centers, scales = np.stack([*map(estimate, dataset.training.split_by_class(rows))], 1)
    networks.class_center.copy_(torch.from_numpy(standardizer.standardize_rows(centers)))
    networks.class_scale.copy_(
        torch.from_numpy((scales / scale).clip(min=min_class_scale).astype("f4"))
    )
    return standardizer


def _compute_pixel_statistics(values: Values) -> tuple[Values, Values]:
    subset = values[:: 1 + len(values) // (4 * STATISTICS_SAMPLE_ROWS)]
    subset = subset / 255 if subset.dtype == np.uint8 else subset.astype(np.float64)
    return subset.mean(0), subset.std(0)


def _fold_class_statistics(networks: StandardizedNetworks) -> None:
    """Fold them into the first and last layers, so that all classes use the same units."""
    center, scale = networks.class_center[:, None], networks.class_scale[:, None]
    first, *_, last = networks.autoencoders.get_layers(slice(None))
    first.weight.div_(scale.mT)
    first.bias.sub_(center @ first.weight)
    last.weight.mul_(scale)
    last.bias.mul_(scale).add_(center)


def _fit_mean_errors(networks: StandardizedNetworks, loop: TrainingLoop) -> None:
    autoencoders, variance = Autoencoders(networks.autoencoders), networks.class_scale.square()
    rows_per_class = max(STATISTICS_SAMPLE_ROWS * 64 // max(networks.max_activation_size, 64), 128)
    for index, rows in enumerate(loop.training.sample_per_class(rows_per_class)):
        classes = torch.full((len(rows),), index, device=rows.device)
        error = (autoencoders.reconstruct_rows(rows, classes) - rows).square_()
        # Each residual counts as at most 5 standard deviations, and the mean as at least 0.1.
        clipped_error = error.minimum(25 * variance[index])
        networks.mean_error[index] = clipped_error.mean(0) + 0.01 * variance[index]
