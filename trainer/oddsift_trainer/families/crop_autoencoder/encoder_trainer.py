"""Trains the encoder, the router and the critic jointly."""

import math
from collections.abc import Iterator
from typing import cast

import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

from oddsift.models.components.layers import apply_layers
from oddsift.models.crop_autoencoder.encoder import Encoder, EncoderOutput
from oddsift.models.crop_autoencoder.networks import CropNetworks, compute_critic_logits
from oddsift_trainer.data.random_generator import RandomGenerator
from oddsift_trainer.data.sampler import Sampler
from oddsift_trainer.engine.training_loop import TrainingLoop
from oddsift_trainer.families.crop_autoencoder.batches import BatchBuilder, TrainingBatch

_CLASS_SMOOTHING, _CRITIC_SMOOTHING = 0.05, 0.01
_MIN_CHANGED_FRACTION = 0.02
"""A synthetic defect that changes less of its image is ignored, since it may look normal."""
_INITIAL_DEFECT_LOGIT = -4
_MAX_CLASSES_AT_MIN_STEPS = 40
"""With more classes, `min_steps` grows with the square root of their number."""
_CRITIC_WEIGHT, _MASK_WEIGHT = 4, 3


def fit_encoder(networks: CropNetworks, loop: TrainingLoop, builder: BatchBuilder) -> Encoder:
    """Return an encoder for images of `builder.shape`. The heads in `networks` are trained too."""
    stage, rng = builder.stage, loop.training.rng
    encoder = Encoder(networks.architecture.encoder, networks.image_size, builder.shape[2])
    _initialize_encoder(encoder.to(rng.device), rng)
    encoder.any_polarity.fill_(builder.any_polarity)
    layers = [(layer, _create_batch_norm(layer).to(rng.device)) for layer in encoder.layers]
    encoder.layers = nn.ModuleList(nn.Sequential(*pair) for pair in layers)

    def iterate_losses(sampler: Sampler) -> Iterator[Tensor]:
        for batch in builder.iterate_batches(sampler):
            # Held-out rows must not update the batch normalization's running statistics.
            encoder.train(sampler is loop.training)
            yield _compute_loss(networks, encoder(batch.images), batch)

    modules = [encoder, networks.router_features, networks.router_head, networks.critic_head]
    parameters = [parameter for module in modules for parameter in module.parameters()]
    step_factor = max(networks.router_head.output_size / _MAX_CLASSES_AT_MIN_STEPS, 1) ** 0.5
    stage = replace(stage, min_steps=round(step_factor * stage.min_steps))
    loop.run_stage("encoder", parameters, iterate_losses, loop.plan_stage(stage, stage.batch_size))
    encoder.eval()
    encoder.layers = nn.ModuleList(_fold_batch_norm(*pair) for pair in layers)
    return encoder.requires_grad_(False)


def compute_logits(networks: CropNetworks, output: EncoderOutput) -> tuple[Tensor, Tensor]:
    """Return the router's and the critic's logits."""
    hidden = apply_layers(networks.router_features.get_layers(), output.features)
    class_logits = apply_layers(networks.router_head.get_layers(), hidden)
    reject_logits = apply_layers(networks.critic_head.get_layers(), hidden)
    return class_logits, compute_critic_logits(reject_logits, class_logits, output.position_logits)


def _compute_loss(networks: CropNetworks, output: EncoderOutput, batch: TrainingBatch) -> Tensor:
    class_logits, critic_logits = compute_logits(networks, output)
    router_loss = functional.cross_entropy(
        class_logits[: len(batch.classes)], batch.classes, label_smoothing=_CLASS_SMOOTHING
    )

    # Each of the critic's outputs learns one kind of defect, and may also respond to the other.
    kinds = torch.eye(4).repeat_interleave(torch.tensor(batch.counts), 0).to(class_logits.device)
    is_normal, is_synthetic, is_known = kinds.split_with_sizes([1, 2, 1], 1)
    is_defect = is_synthetic * (batch.masks.mean((1, 2))[:, None] > _MIN_CHANGED_FRACTION)
    is_defect[:, :1] += is_known
    weights = is_normal + is_defect
    critic_loss = (
        functional.binary_cross_entropy_with_logits(
            critic_logits, is_defect.lerp(is_normal, _CRITIC_SMOOTHING), weights
        )
        / weights.mean()
    )

    height, width = output.position_logits.shape[2:]
    masks = functional.adaptive_avg_pool2d(batch.masks[:, None], (height, width))
    # The first channel marks every change, since either kind of defect can raise `odd_shape`.
    is_marked = torch.stack([is_synthetic.sum(1), is_synthetic[:, 1]], 1)[..., None, None]
    mask_loss = functional.binary_cross_entropy_with_logits(
        output.position_logits, masks * is_marked, is_normal[..., None, None] + is_marked
    )
    return router_loss + _CRITIC_WEIGHT * critic_loss + _MASK_WEIGHT * mask_loss


def _initialize_encoder(encoder: Encoder, rng: RandomGenerator) -> None:
    for parameter in encoder.parameters():
        bound = math.prod(parameter.shape[1:]) ** -0.5 if parameter.ndim > 1 else 0
        parameter.data.copy_(rng.sample_uniform(*parameter.shape, low=-bound, high=bound))
    encoder.fine_head.bias.data.fill_(_INITIAL_DEFECT_LOGIT)


def _create_batch_norm(layer: nn.Module) -> nn.BatchNorm1d | nn.BatchNorm2d:
    if isinstance(layer, nn.Conv2d):
        return nn.BatchNorm2d(layer.out_channels)
    return nn.BatchNorm1d(cast(nn.Linear, layer).out_features)


def _fold_batch_norm(layer: nn.Module, batch_norm: nn.BatchNorm1d | nn.BatchNorm2d) -> nn.Module:
    if isinstance(layer, nn.Conv2d):
        return fuse_conv_bn_eval(layer, batch_norm)
    return fuse_linear_bn_eval(cast(nn.Linear, layer), batch_norm)
