"""Trains the autoencoders, then the router and the critic."""

from functools import partial

import numpy as np

from oddsift.models.pixel_autoencoder.model import PixelAutoencoder
from oddsift.models.pixel_autoencoder.networks import PixelNetworks
from oddsift.models.protocol import AnomalyModel
from oddsift_trainer.data.dataset import Dataset
from oddsift_trainer.data.sampler import Sampler
from oddsift_trainer.engine.training_context import TrainingContext
from oddsift_trainer.engine.training_loop import TrainingLoop
from oddsift_trainer.families.components.trainer import STATISTICS_SAMPLE_ROWS, check_network_size
from oddsift_trainer.families.pixel_autoencoder.config import FamilyConfig
from oddsift_trainer.families.pixel_autoencoder.critic import CriticTrainer
from oddsift_trainer.families.pixel_autoencoder.pretraining import pretrain_router
from oddsift_trainer.families.pixel_autoencoder.trainer import PixelTrainer, quantize_input_layer

_UNCERTAINTY_PER_VARIANCE = 0.4
_MIN_UNCERTAINTY = 0.003


def check_config(dataset: Dataset, config: FamilyConfig) -> None:
    check_network_size(PixelNetworks, config.architecture, dataset)


def fit_model(dataset: Dataset, config: FamilyConfig, context: TrainingContext) -> AnomalyModel:
    input_spec, rng = dataset.input_spec, context.rng
    networks = PixelNetworks(config.architecture, input_spec.shape, len(dataset.classes))
    loop = TrainingLoop.from_dataset(dataset, input_spec.normalize_polarity, context)
    trainer = PixelTrainer(networks.to(rng.device), loop, input_spec.shape)

    trainer.fit_autoencoders(config.autoencoder.training)
    quantize_input_layer(networks.autoencoders, config.autoencoder.training)
    if router_stage := config.router_stage:
        pretrain = None
        if config.router.pretraining:
            rows = np.concatenate([dataset.training.rows, dataset.unlabeled_rows])
            sampler = Sampler(
                input_spec.normalize_polarity(rows), np.zeros(len(rows), np.intp), rng
            )
            pretrain = partial(pretrain_router, trainer, config.router.pretraining, sampler)
        trainer.fit_router(router_stage, pretrain)
        quantize_input_layer(networks.router_features, router_stage)

    images, classes = loop.training.sample_batch(STATISTICS_SAMPLE_ROWS)
    networks.min_uncertainty.copy_(_UNCERTAINTY_PER_VARIANCE * images.var(0) + _MIN_UNCERTAINTY)
    if config.critic:
        stage = config.critic.training
        CriticTrainer(trainer, stage, config.centering, dataset, images, classes).fit_critic()
    return PixelAutoencoder(networks, input_spec)
