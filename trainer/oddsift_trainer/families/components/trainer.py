"""The training stages of a router and its autoencoders."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import Any

import torch
from msgspec import Struct
from torch import Tensor
from torch.nn import functional

from oddsift.errors import InputError
from oddsift.models.components.architecture import KERNEL_SIZE
from oddsift.models.components.layers import BatchedNetwork, apply_layers
from oddsift.models.components.networks import RoutedNetworks
from oddsift_trainer.config.training_config import StageConfig
from oddsift_trainer.data.dataset import MAX_MODEL_BYTES, MAX_VALUES_PER_IMAGE, Dataset
from oddsift_trainer.data.random_generator import RandomGenerator
from oddsift_trainer.data.sampler import Sampler
from oddsift_trainer.engine.training_loop import StagePlan, TrainingLoop
from oddsift_trainer.families.components.config import AutoencoderStage, LossName

STATISTICS_SAMPLE_ROWS = 2048

_LOSSES: dict[LossName, Callable[..., Tensor]] = {
    "cross_entropy": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
}


class RoutedTrainer(ABC):
    """A family subclasses this to define its input transforms."""

    def __init__(self, networks: RoutedNetworks, loop: TrainingLoop) -> None:
        self.networks, self.loop = networks, loop

    @abstractmethod
    def transform_batches(self, batches: Tensor, plan: StagePlan, rng: RandomGenerator) -> Tensor:
        """Return the reconstruction targets for `batches` of shape (autoencoders, rows, values)."""

    @abstractmethod
    def transform_router_batch(
        self, rows: Tensor, plan: StagePlan, rng: RandomGenerator
    ) -> Tensor: ...

    @abstractmethod
    def corrupt_inputs(self, rows: Tensor, stage: StageConfig, rng: RandomGenerator) -> Tensor:
        """Apply `stage.noise` and `stage.dropout`."""

    def reduce_losses(self, losses: Tensor) -> Tensor:
        """Return the autoencoders' loss, from `losses` of shape (autoencoders, rows)."""
        return self.loop.compute_trimmed_mean(losses)

    def initialize_parameters(self, networks: Sequence[BatchedNetwork], stage: StageConfig) -> None:
        generator = self.loop.training.rng.generator
        for network in networks:
            for weight, bias, spec in zip(
                network.weights, network.biases, network.specs, strict=True
            ):
                outputs, fan_in = spec.weight_shape
                fan_out = outputs * KERNEL_SIZE**2 if spec.kind == "conv" else outputs
                fan = (fan_in + fan_out) / 6 if stage.initializer == "xavier" else fan_in
                if outputs:
                    weight.data.uniform_(-(fan**-0.5), fan**-0.5, generator=generator)
                    bias.data.zero_()

    def fit_autoencoders(self, stage: AutoencoderStage) -> None:
        network, loop = self.networks.autoencoders, self.loop
        is_shared, network_count = (
            self.networks.architecture.autoencoder.shared,
            network.network_count,
        )
        epoch_sampler = loop.training if is_shared else None
        plan = loop.plan_stage(stage, network_count * stage.batch_size, epoch_sampler)

        def iterate_batches(sampler: Sampler, batch_size: int) -> Iterator[Tensor]:
            if is_shared:
                return (rows[None] for rows, _ in sampler.iterate_epochs(batch_size))
            return map(sampler.sample_per_class, repeat(batch_size))

        def iterate_losses(sampler: Sampler) -> Iterator[Tensor]:
            for batch in iterate_batches(sampler, stage.batch_size):
                targets = self.transform_batches(batch, plan, sampler.rng)
                *hidden, last = network.get_layers(slice(None))
                last = last.without_activation() if stage.loss == "cross_entropy" else last
                inputs = self.corrupt_inputs(targets, stage, sampler.rng)
                outputs = apply_layers([*hidden, last], inputs)
                losses = _LOSSES[stage.loss](outputs, targets, reduction="none")
                yield self.reduce_losses(losses.mean(2))

        self.initialize_parameters([network], stage)
        if network.specs[-1].activation == "sigmoid":
            # Starting from the mean image saves the first epochs. From mid-gray, MSE can also
            # overshoot to all black, where the sigmoid saturates.
            batch, bias = (
                next(iterate_batches(loop.training, 4 * stage.batch_size)),
                network.biases[-1],
            )
            mean = batch.view(network_count, -1, bias.shape[2]).mean(1, keepdim=True)
            bias.data.copy_(mean.logit(eps=0.01))
        name = "autoencoders" if network_count > 1 else "autoencoder"
        loop.run_stage(name, [*network.parameters()], iterate_losses, plan)

    def fit_router(self, stage: StageConfig, pretrain: Callable[[], None] | None = None) -> None:
        features, head = self.networks.router_features, self.networks.router_head
        plan = self.loop.plan_stage(stage, stage.batch_size, self.loop.training)

        def iterate_losses(sampler: Sampler) -> Iterator[Tensor]:
            for batch, classes in sampler.iterate_epochs(stage.batch_size):
                rows = self.transform_router_batch(batch, plan, sampler.rng)
                inputs = self.corrupt_inputs(rows, stage, sampler.rng)
                logits = apply_layers(features.get_layers() + head.get_layers(), inputs)
                yield functional.cross_entropy(logits, classes)

        self.initialize_parameters([features, head], stage)
        if pretrain:
            pretrain()
        if head.output_size > 1:
            parameters = [*features.parameters(), *head.parameters()]
            self.loop.run_stage("router", parameters, iterate_losses, plan)
        features.requires_grad_(False)
        head.requires_grad_(False)


class FeatureTrainer(RoutedTrainer):
    """Trains on an encoder's features. They were augmented as images, and may be float16."""

    def transform_batches(self, batches: Tensor, plan: StagePlan, rng: RandomGenerator) -> Tensor:
        return batches.float()

    def transform_router_batch(self, rows: Tensor, plan: StagePlan, rng: RandomGenerator) -> Tensor:
        return rows.float()

    def corrupt_inputs(self, rows: Tensor, stage: StageConfig, rng: RandomGenerator) -> Tensor:
        if stage.noise:
            rows = rows + stage.noise * math.sqrt(12) * (rng.sample_pixel_noise(rows) - 0.5)
        return rng.drop_pixels(rows, stage.dropout) if stage.dropout else rows


def check_network_size(
    networks_type: type[RoutedNetworks], architecture: Struct, dataset: Dataset, *arguments: Any
) -> None:
    class_count, shape = len(dataset.classes), dataset.input_spec.shape
    try:
        with torch.device("meta"):
            networks = networks_type(architecture, shape, class_count, *arguments)
    except ValueError as error:
        raise InputError(f"the layers don't fit {dataset.input_spec}: {error}") from error
    size_bytes = sum(tensor.nbytes for tensor in networks.state_dict().values())
    if size_bytes > MAX_MODEL_BYTES:
        raise InputError(
            f"{class_count} classes of shape {shape} make a model of {size_bytes >> 20} MiB, and "
            f"the limit is {MAX_MODEL_BYTES >> 20} MiB: shrink the images or the layers"
        )
    if networks.max_activation_size > MAX_VALUES_PER_IMAGE:
        raise InputError(
            f"a layer has {networks.max_activation_size:,} values for each image, and the limit "
            f"is {MAX_VALUES_PER_IMAGE:,}: shrink the images or the layers"
        )
