"""The family's input transforms."""

import math

from torch import Tensor

from oddsift.models.components.kernels import quantize_weights
from oddsift.models.components.layers import BatchedNetwork
from oddsift.models.pixel_autoencoder.networks import PixelNetworks
from oddsift.schema.images import Shape
from oddsift_trainer.config.training_config import StageConfig
from oddsift_trainer.data.augmentations import jitter_images
from oddsift_trainer.data.random_generator import RandomGenerator
from oddsift_trainer.engine.training_loop import StagePlan, TrainingLoop
from oddsift_trainer.families.components.trainer import RoutedTrainer


class PixelTrainer(RoutedTrainer):
    networks: PixelNetworks

    def __init__(self, networks: PixelNetworks, loop: TrainingLoop, shape: Shape) -> None:
        super().__init__(networks, loop)
        self.batch_shape = (-1, *shape[:2], math.prod(shape[2:]))

    def transform_batches(self, batches: Tensor, plan: StagePlan, rng: RandomGenerator) -> Tensor:
        """Jitter `plan.jitter_fraction` of each batch of (batches, rows, values), in place."""
        subset = batches[:, : round(plan.jitter_fraction * batches.shape[1])]
        if subset.numel():
            subset.copy_(jitter_images(subset.reshape(self.batch_shape), rng).reshape_as(subset))
        return batches

    def transform_router_batch(self, rows: Tensor, plan: StagePlan, rng: RandomGenerator) -> Tensor:
        return self.networks.prepare_router_input(self.transform_batches(rows[None], plan, rng)[0])

    def corrupt_inputs(self, rows: Tensor, stage: StageConfig, rng: RandomGenerator) -> Tensor:
        if not stage.noise:
            return rng.drop_pixels(rows, stage.dropout) if stage.dropout else rows
        noise = rng.sample_pixel_noise(rows).sub_(0.5)
        return rng.drop_pixels(rows, stage.dropout).add_(noise, alpha=2 * stage.noise)


def quantize_input_layer(network: BatchedNetwork, stage: StageConfig) -> None:
    if stage.quantize and network.specs[0].kind == "dense":
        quantize_weights(network.weights[0])
