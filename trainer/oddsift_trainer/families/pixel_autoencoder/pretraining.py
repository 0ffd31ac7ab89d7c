"""Pretrains the router's layers, bottom up, as binary restricted Boltzmann machines."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from oddsift.models.components.layers import apply_layers
from oddsift.models.pixel_autoencoder.networks import PixelNetworks
from oddsift_trainer.config.training_config import StageConfig
from oddsift_trainer.data.sampler import Sampler
from oddsift_trainer.families.pixel_autoencoder.trainer import PixelTrainer


def pretrain_router(trainer: PixelTrainer, stage: StageConfig, sampler: Sampler) -> None:
    networks, features = trainer.networks, trainer.networks.router_features
    trainer.initialize_parameters([features], stage)
    plan = trainer.loop.plan_stage(stage, stage.batch_size, sampler)
    for depth, (weight, bias) in enumerate(zip(features.weights, features.biases, strict=True)):
        visible_bias = weight.new_zeros(weight.shape[2])
        losses = partial(_iterate_losses, networks, stage.batch_size, depth, visible_bias)
        trainer.loop.run_stage(
            f"RBM {depth + 1}", [weight, bias, visible_bias], losses, plan, sampler
        )


def _iterate_losses(
    networks: PixelNetworks, batch_size: int, depth: int, visible_bias: Tensor, sampler: Sampler
) -> Iterator[Tensor]:
    """Each loss has the reconstruction error as its value, and CD-1's update as its gradient."""
    for rows, _ in sampler.iterate_epochs(batch_size):
        *frozen_layers, layer = networks.router_features.get_layers()[: depth + 1]
        compute_logits = partial(apply_layers, [layer.without_activation()])
        visible = apply_layers(frozen_layers, networks.prepare_router_input(rows))
        logits = compute_logits(visible)
        with torch.no_grad():
            hidden = sampler.rng.sample_uniform(*logits.shape).lt_(logits.sigmoid())
            reconstruction = torch.addmm(visible_bias, hidden, layer.weight.mT).sigmoid_()
        # The data's free energy minus the reconstruction's.
        gap = functional.softplus(compute_logits(reconstruction)) - functional.softplus(logits)
        gap = (gap.sum(1) + (reconstruction - visible) @ visible_bias).mean()
        yield functional.mse_loss(reconstruction, visible) + (gap - gap.detach())
