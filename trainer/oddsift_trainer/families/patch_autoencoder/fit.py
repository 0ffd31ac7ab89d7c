"""Samples patch features from a frozen backbone, and trains the networks that score them."""

import math

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from oddsift.errors import InputError
from oddsift.models.patch_autoencoder.model import PatchAutoencoder
from oddsift.models.patch_autoencoder.networks import PatchNetworks
from oddsift.models.protocol import AnomalyModel
from oddsift.runtime.chunking import map_chunks
from oddsift.schema.labels import ClassIndices
from oddsift.schema.model_input import Values
from oddsift_trainer.data.dataset import Dataset, DatasetSplit
from oddsift_trainer.data.sampler import Sampler
from oddsift_trainer.engine.training_context import TrainingContext
from oddsift_trainer.engine.training_loop import TrainingLoop
from oddsift_trainer.families.components.trainer import FeatureTrainer, check_network_size
from oddsift_trainer.families.patch_autoencoder.config import FamilyConfig
from oddsift_trainer.families.patch_autoencoder.critic import CriticTrainer
from oddsift_trainer.families.patch_autoencoder.patch_samples import PatchSampler
from oddsift_trainer.families.patch_autoencoder.pretrained import load_backbone

_MIN_AUTOENCODER_BATCH = 32
_WORST_LOSS_FRACTION = 0.25
_MAP_IMAGES, _MAP_QUANTILE = 20, 0.8
# The map doubles over two standard deviations of normal images' highest patch levels.
_MAP_DEVIATIONS, _MIN_MAP_SCALE = 2, 2


class _PatchTrainer(FeatureTrainer):
    def reduce_losses(self, losses: Tensor) -> Tensor:
        """Most patches are plain background, and the rare ones cause the false positives."""
        return losses.topk(math.ceil(_WORST_LOSS_FRACTION * losses.shape[-1])).values.mean()


def check_config(dataset: Dataset, config: FamilyConfig) -> None:
    """The networks' size depends on the backbone, so `fit_model` checks it, before any training."""


def fit_model(dataset: Dataset, config: FamilyConfig, context: TrainingContext) -> AnomalyModel:
    backbone, shape = load_backbone(config.backbone, context.rng.device), dataset.input_spec.shape
    check_network_size(PatchNetworks, config.architecture, dataset, backbone.feature_count)
    networks = PatchNetworks(
        config.architecture, shape, len(dataset.classes), backbone.feature_count
    )
    networks.to(context.rng.device)

    sampler = PatchSampler(dataset, config, backbone, networks, context)
    normal, defects = sampler.sample_normal_patches(), sampler.sample_synthetic_defects()
    if not len(defects):
        raise InputError(
            f"no synthetic defect is visible in images of shape {shape}: lower the critic's "
            "`min_energy`, or use --preset crop for small images"
        )

    def create_trainer(rows: Tensor, classes: ClassIndices) -> _PatchTrainer:
        loop = TrainingLoop(Sampler(rows.numpy(), classes, context.rng), None, context)
        return _PatchTrainer(networks, loop)

    # The classes share one batch, so that the training time doesn't grow with their number.
    stage = config.autoencoder.training
    batch_size = max(
        stage.batch_size // networks.autoencoders.network_count, _MIN_AUTOENCODER_BATCH
    )
    create_trainer(normal.coarse, normal.coarse_classes).fit_autoencoders(
        replace(stage, batch_size=min(batch_size, stage.batch_size))
    )
    create_trainer(normal.router_inputs, normal.router_classes).fit_router(config.router.training)
    CriticTrainer(
        networks.critics,
        create_trainer(normal.fine, np.zeros(len(normal.fine), np.intp)),
        config.critic.training,
        defects,
        sampler.extract_outlier_patches(),
    ).fit_critics()

    model = PatchAutoencoder(networks, backbone, dataset.input_spec)
    _fit_map_scale(model, dataset.held_out)
    return model


def _fit_map_scale(model: PatchAutoencoder, held_out: DatasetSplit) -> None:
    """Training images score too low for this. It affects no score, and so no threshold."""

    def compute_peaks(rows: Values, classes: ClassIndices) -> Tensor:
        return model.compute_map_levels(rows, classes).amax((2, 3))

    subset = slice(None, None, math.ceil(len(held_out) / _MAP_IMAGES))
    chunks = map_chunks(model, compute_peaks, held_out.rows[subset], held_out.classes[subset])
    peaks = torch.cat(chunks)
    scale = _MAP_DEVIATIONS * peaks.std(0, correction=0)
    model.networks.map_center.copy_(peaks.quantile(_MAP_QUANTILE, 0))
    model.networks.map_scale.copy_(scale.clamp(min=_MIN_MAP_SCALE))
