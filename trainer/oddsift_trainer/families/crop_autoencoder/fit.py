"""Trains the encoder with the router and the critic, and then the autoencoders on its features."""

import logging
import math
from functools import partial

import numpy as np
import torch
from msgspec.structs import replace
from torch.nn import functional

from oddsift.models.components.layers import resize_rows, scale_to_unit_range
from oddsift.models.components.precision import use_full_precision
from oddsift.models.crop_autoencoder.encoder import Encoder, EncoderOutput, compute_luminance
from oddsift.models.crop_autoencoder.model import CropAutoencoder
from oddsift.models.crop_autoencoder.networks import CropNetworks
from oddsift.models.protocol import AnomalyModel
from oddsift.schema.images import Shape
from oddsift.schema.model_input import Values
from oddsift_trainer.data.dataset import Dataset, DatasetSplit
from oddsift_trainer.data.random_generator import RandomGenerator
from oddsift_trainer.data.rows import Rows, iterate_blocks, select_rows
from oddsift_trainer.data.sampler import Sampler
from oddsift_trainer.engine.training_context import TrainingContext
from oddsift_trainer.engine.training_loop import TrainingLoop
from oddsift_trainer.families.components.config import AutoencoderStage
from oddsift_trainer.families.components.trainer import FeatureTrainer, check_network_size
from oddsift_trainer.families.crop_autoencoder.batches import BatchBuilder
from oddsift_trainer.families.crop_autoencoder.config import EncoderStage, FamilyConfig
from oddsift_trainer.families.crop_autoencoder.encoder_trainer import compute_logits, fit_encoder
from oddsift_trainer.families.crop_autoencoder.invariances import (
    has_arbitrary_color,
    has_mixed_polarity,
)

log = logging.getLogger(__name__)

_MAX_TRAINING_ROWS = 50_000
_INVARIANCE_RUN_COUNT, _INVARIANCE_RUN_ROWS = 32, 32
_MIN_FEATURE_ROWS, _MAX_VARIANTS_PER_ROW, _MAX_FEATURE_ROWS = 4000, 8, 20_000
_ENCODER_BATCH_ROWS = 128
_MAX_AUTOENCODER_ROWS_PER_STEP = 2048
_MAP_QUANTILE = 0.8
"""Of augmented training images, which score higher than normal images that the camera takes."""
_MAP_LOGITS_PER_UNIT = 2.5


def check_config(dataset: Dataset, config: FamilyConfig) -> None:
    check_network_size(CropNetworks, config.architecture, dataset)


def fit_model(dataset: Dataset, config: FamilyConfig, context: TrainingContext) -> AnomalyModel:
    input_spec, rng, stage = dataset.input_spec, context.rng, config.encoder.training
    networks = CropNetworks(config.architecture, input_spec.shape, len(dataset.classes))
    networks.to(rng.device)
    training = _subsample_split(dataset.training, _MAX_TRAINING_ROWS)
    any_polarity, any_color = _infer_invariances(training, input_spec.shape, networks, stage)
    channel_count = 1 if any_color else 3
    convert_rows = partial(
        _convert_rows, shape=input_spec.shape, size=networks.image_size, to_gray=any_color
    )
    rows = convert_rows(training.rows)
    validation, known_defects = None, None
    if context.validate:
        held_out_rows = convert_rows(dataset.held_out.rows)
        validation = Sampler(
            held_out_rows, dataset.held_out.classes, RandomGenerator(0, rng.device)
        )
    if len(dataset.outlier_rows):
        outlier_rows = convert_rows(dataset.outlier_rows)
        known_defects = Sampler(outlier_rows, np.zeros(len(outlier_rows), np.intp), rng)
    loop = TrainingLoop(Sampler(rows, training.classes, rng), validation, context)
    shape = (*networks.image_size, channel_count)
    builder = BatchBuilder(stage, shape, any_polarity, known_defects)

    heads = [networks.router_features, networks.router_head, networks.critic_head]
    FeatureTrainer(networks, loop).initialize_parameters(heads, stage)
    with use_full_precision(rng.device, "conv"):  # This includes the backward passes.
        encoder = fit_encoder(networks, loop, builder)
    _copy_encoder(encoder, networks.encoder)

    subset = _subsample_split(
        DatasetSplit(rows, training.classes, training.groups), _MAX_FEATURE_ROWS
    )
    variant_count = min(math.ceil(_MIN_FEATURE_ROWS / len(subset)), _MAX_VARIANTS_PER_ROW)
    variants = torch.from_numpy(np.asarray(subset.rows).repeat(variant_count, 0))
    outputs = (
        encoder(builder.augment_rows(scale_to_unit_range(batch.to(rng.device)), rng))
        for batch in torch.split(variants, _ENCODER_BATCH_ROWS)
    )
    output = EncoderOutput(*map(torch.cat, zip(*outputs, strict=True)))
    networks.map_center.copy_(compute_logits(networks, output)[1].quantile(_MAP_QUANTILE, 0))
    networks.map_scale.fill_(_MAP_LOGITS_PER_UNIT)
    sampler = Sampler(output.features.numpy(force=True), subset.classes.repeat(variant_count), rng)
    _fit_autoencoders(networks, TrainingLoop(sampler, None, context), config.autoencoder.training)
    return CropAutoencoder(networks, input_spec)


def _fit_autoencoders(networks: CropNetworks, loop: TrainingLoop, stage: AutoencoderStage) -> None:
    """A step has one batch for each class, so many classes get smaller batches."""
    max_batch_size = math.ceil(_MAX_AUTOENCODER_ROWS_PER_STEP / networks.autoencoders.network_count)
    stage = replace(stage, batch_size=min(stage.batch_size, max_batch_size))
    FeatureTrainer(networks, loop).fit_autoencoders(stage)


def _subsample_split(split: DatasetSplit, max_count: int) -> DatasetSplit:
    """Keep about `max_count` rows at most, with at least one of each class."""
    ranks = np.arange(len(split)) - np.searchsorted(split.classes, split.classes)
    return split[ranks % math.ceil(len(split) / max_count) == 0]


def _infer_invariances(
    training: DatasetSplit, shape: Shape, networks: CropNetworks, stage: EncoderStage
) -> tuple[bool, bool]:
    """Return `stage.any_polarity` and `stage.any_color`, with None decided from `training`."""
    # Consecutive rows share a class, so the sample has same-class pairs even with many classes.
    starts = np.linspace(0, len(training), _INVARIANCE_RUN_COUNT, endpoint=False, dtype=np.intp)
    indices = np.unique((starts[:, None] + np.arange(_INVARIANCE_RUN_ROWS)) % len(training))
    rows = _convert_rows(select_rows(training.rows, indices), shape, networks.image_size, False)
    images = resize_rows(torch.from_numpy(rows), networks.image_size, networks.image_size)
    classes = torch.from_numpy(training.classes[indices])
    any_polarity, any_color = stage.any_polarity, stage.any_color
    if any_polarity is None and (any_polarity := has_mixed_polarity(images, classes)):
        log.info("the classes occur in both polarities, so an inverted image counts as normal")
    if len(shape) == 2:
        return bool(any_polarity), True
    if any_color is None and (any_color := has_arbitrary_color(images, classes)):
        log.info("color varies within the classes and doesn't separate them, so it is ignored")
    return bool(any_polarity), bool(any_color)


def _convert_rows(rows: Rows, shape: Shape, size: tuple[int, int], to_gray: bool) -> Values:
    """Return flat uint8 rows of `size`, so that memory is independent of the input's `shape`."""
    blocks = []
    for block in iterate_blocks(rows):
        images = resize_rows(torch.tensor(np.ascontiguousarray(rows[block])), shape, size)
        images = compute_luminance(images) if to_gray else images
        blocks.append(images.mul(255).round_().to(torch.uint8).flatten(1))
    return torch.cat(blocks).numpy()


def _copy_encoder(source: Encoder, target: Encoder) -> None:
    """If `source` was trained on luminance alone, the weights of the chroma channels are 0."""
    state, name = source.state_dict(), "layers.0.weight"
    missing_channels = target.state_dict()[name].shape[1] - state[name].shape[1]
    state[name] = functional.pad(state[name], (0, 0, 0, 0, 0, missing_channels))
    target.load_state_dict(state)
