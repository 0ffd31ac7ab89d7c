"""Trains the critic to detect synthetic and known defects, by default jointly with the router."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oddsift.models.components.autoencoders import Autoencoders
from oddsift.models.components.layers import apply_layers, scale_to_unit_range
from oddsift.models.pixel_autoencoder.alignment import Aligner
from oddsift.models.pixel_autoencoder.architecture import CRITIC_INPUT_TERMS, CRITIC_TERMS
from oddsift.models.pixel_autoencoder.terms import compute_error_sums, compute_pixel_terms
from oddsift.schema.model_input import CenterDigit, ImageInput
from oddsift_trainer.data.augmentations import SYNTHETIC_DEFECTS, jitter_images
from oddsift_trainer.data.dataset import Dataset
from oddsift_trainer.data.sampler import Sampler
from oddsift_trainer.families.pixel_autoencoder.character_defects import (
    CHARACTER_DEFECTS,
    RESCALED_DEFECTS,
    fit_to_box,
)
from oddsift_trainer.families.pixel_autoencoder.config import CenteringConfig, CriticStage
from oddsift_trainer.families.pixel_autoencoder.trainer import PixelTrainer, quantize_input_layer

# Defects are synthesized for several steps at once, because small tensors are mostly overhead.
_VALUES_PER_SYNTHESIS = 2_500_000
_MAX_STEPS_PER_SYNTHESIS = 8
_KNOWN_DEFECT, _KNOWN_DEFECTS_PER_STEP = "known", 32
# Some normal images are rescaled too, or the critic would learn to detect the interpolation.
_RESCALED_NORMAL_FRACTION = 0.1
# A centered defect often resembles another character. A lower weight favors few false positives.
_CENTERED_DEFECT_WEIGHT = 0.4


def get_defect_term(defect_name: str) -> str:
    return "odd_shape" if defect_name in ("turn", "bend", "mirror") else "odd_patch"


class CriticBatch(NamedTuple):
    """One step's input: normal images, followed by defective ones."""

    images: Tensor
    error: Tensor
    pixel_terms: Tensor
    routed: Tensor
    classes: Tensor  # of the normal images
    weights: Tensor  # of the defective images


class CriticTrainer:
    def __init__(
        self,
        trainer: PixelTrainer,
        stage: CriticStage,
        centering: CenteringConfig | None,
        dataset: Dataset,
        images: Tensor,
        classes: Tensor,
    ) -> None:
        """`images` and `classes` are a sample of the training split."""
        self._trainer, self._stage = trainer, stage
        self._networks = networks = trainer.networks
        self._plan = trainer.loop.plan_stage(stage, stage.batch_size)
        self._autoencoders = Autoencoders(networks.autoencoders, clamp_output=True)
        self._trains_router = networks.critic_features is None
        self._features = networks.critic_features or networks.router_features
        self._min_change = stage.min_change * images.var(0).mean() + 1e-6
        input_terms = self._compute_errors(images, classes)[1][:, CRITIC_INPUT_TERMS]
        networks.critic_center.copy_(input_terms.mean(0))
        networks.critic_scale.copy_(input_terms.std(0).clamp(min=0.1))
        self._defect_counts: dict[str, int] = dict(stage.damage.items())
        self._aligner: Aligner | None = None
        spec = dataset.input_spec
        if centering and isinstance(spec, ImageInput) and isinstance(spec.preparation, CenterDigit):
            self._aligner = Aligner(spec.shape, centering.max_shift, images.device)
            self._box = spec.preparation.box
            self._defect_counts |= centering.damage.items()
        if len(dataset.outlier_rows):
            rows = spec.normalize_polarity(np.asarray(dataset.outlier_rows))
            self._known_defects = torch.tensor(rows, device=images.device)
            self._defect_counts[_KNOWN_DEFECT] = _KNOWN_DEFECTS_PER_STEP
        terms = [CRITIC_TERMS.index(get_defect_term(name)) for name in self._defect_counts]
        term_indices = np.repeat(terms, [*self._defect_counts.values()])
        self._term_indices = torch.tensor(term_indices, device=images.device)[:, None]

    def fit_critic(self) -> None:
        networks, trainer = self._networks, self._trainer
        router_head = [networks.router_head] * self._trains_router
        parts = [self._features, *router_head, networks.error_features, networks.critic_head]
        trainer.initialize_parameters(parts, self._stage)
        parameters = [parameter for part in parts for parameter in part.parameters()]
        name = "router and critic" if self._trains_router else "critic"
        trainer.loop.run_stage(name, parameters, self._iterate_losses, self._plan)
        quantize_input_layer(self._features, self._stage)

    def _iterate_losses(self, sampler: Sampler) -> Iterator[Tensor]:
        networks, stage = self._networks, self._stage
        for batch in self._iterate_batches(sampler):
            features = apply_layers(self._features.get_layers(), batch.images)
            logits = networks.compute_critic_logits(
                partial(apply_layers, networks.critic_head.get_layers()),
                [features, apply_layers(networks.error_features.get_layers(), batch.error)],
                batch.pixel_terms,
                batch.routed,
            )
            normal_logits, defect_logits = logits.tensor_split([stage.batch_size])
            defect_losses = functional.softplus(-defect_logits.gather(1, self._term_indices)[:, 0])
            normal_losses = functional.softplus(normal_logits).mean(1)
            loss = self._trainer.loop.compute_trimmed_mean(normal_losses)
            loss = loss + (defect_losses * batch.weights).mean()
            if self._trains_router:
                logits = apply_layers(
                    networks.router_head.get_layers(), features[: stage.batch_size]
                )
                loss = loss + stage.router_weight * functional.cross_entropy(logits, batch.classes)
            yield loss

    def _iterate_batches(self, sampler: Sampler) -> Iterator[CriticBatch]:
        trainer, networks, stage, rng = self._trainer, self._networks, self._stage, sampler.rng
        value_count = networks.value_count
        step_values = (stage.batch_size + sum(self._defect_counts.values())) * value_count
        step_count = min(max(_VALUES_PER_SYNTHESIS // step_values, 1), _MAX_STEPS_PER_SYNTHESIS)
        shape = (step_count, -1, value_count)
        while True:
            normal, classes = sampler.sample_batch(step_count * stage.batch_size)
            groups, weight_groups = (
                [trainer.transform_batches(normal.view(shape), self._plan, rng)],
                [],
            )
            for name, image_count in self._defect_counts.items():
                defective, weights = self._sample_defects(name, step_count * image_count, sampler)
                groups.append(defective.reshape(shape))
                weight_groups.append(weights.view(step_count, -1))
            weights = torch.cat(weight_groups, 1)
            images = torch.cat(groups, 1).flatten(0, 1)
            if aligner := self._aligner:
                end = stage.batch_size
                subset = images.view(shape)[:, int((1 - _RESCALED_NORMAL_FRACTION) * end) : end]
                rescaled = fit_to_box(subset.reshape(trainer.batch_shape), self._box, rng)
                subset.copy_(rescaled.view_as(subset))
                offsets = aligner.find_offsets(aligner.compute_moments(images))
                images = aligner.undo_offsets(images, offsets)
                weights *= _CENTERED_DEFECT_WEIGHT

            router_input = networks.prepare_router_input(images)
            with torch.no_grad():
                router = networks.router_features.get_layers() + networks.router_head.get_layers()
                routed = apply_layers(router, router_input).argmax(1)
            error, pixel_terms = self._compute_errors(images, routed)
            inputs = trainer.corrupt_inputs(
                router_input if self._trains_router else images, stage, rng
            )
            fields = (inputs, error, pixel_terms, routed, classes)
            yield from map(CriticBatch, *(field.chunk(step_count) for field in fields), weights)

    def _sample_defects(self, name: str, row_count: int, sampler: Sampler) -> tuple[Tensor, Tensor]:
        """Return defective images, and their weights in the loss."""
        rng, batch_shape = sampler.rng, self._trainer.batch_shape
        if name == _KNOWN_DEFECT:
            indices = rng.sample_integers(len(self._known_defects), row_count)
            images = scale_to_unit_range(self._known_defects[indices]).view(batch_shape)
            # Jitter keeps the critic from memorizing a few images.
            return jitter_images(images, rng), images.new_ones(row_count)
        originals = sampler.sample_batch(row_count)[0].view(batch_shape)
        defective = (SYNTHETIC_DEFECTS | CHARACTER_DEFECTS)[name](originals, rng)
        # An image that the defect barely changed is still normal, and gets a weight of 0.
        change = (defective - originals).square_().mean((1, 2, 3))
        if name in RESCALED_DEFECTS:
            defective = fit_to_box(defective, self._box, rng)
        return defective, (change / self._min_change - 1).clamp(0, 1)

    def _compute_errors(self, images: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        reconstructions = self._autoencoders.reconstruct_rows(images, classes)
        error, sums = compute_error_sums(
            images, reconstructions, self._networks.min_uncertainty, torch.empty_like(images)
        )
        return error, compute_pixel_terms(sums, images.shape[1]).T
