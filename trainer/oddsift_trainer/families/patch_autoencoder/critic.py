"""Trains the critics to separate normal patches from those of synthetic and known defects."""

from collections.abc import Iterator
from itertools import count

import torch
from torch import Tensor
from torch.nn import functional

from oddsift.models.components.layers import BatchedNetwork, apply_layers
from oddsift_trainer.data.sampler import Sampler
from oddsift_trainer.engine.training_loop import TrainingLoop
from oddsift_trainer.families.components.trainer import FeatureTrainer
from oddsift_trainer.families.patch_autoencoder.config import CriticStage

# An image's score is that of its worst patches, so the rarest normal patches matter most.
_MINING_PROGRESS = (1 / 6, 1 / 2)
_MINING_ROWS, _HARD_FRACTION, _HARD_BATCH_SHARE = 4096, 0.1, 0.625
_NORMAL_WEIGHT = 2
# Only one patch of a bag must be detected, since part of a defect can look normal.
_BAG_SIZE = 4
# Blending a defect's features with a normal patch's gives a fainter defect on another background.
_MAX_BLEND = 0.5
_OUTLIER_CANDIDATES, _OUTLIER_BATCH_SHARE, _LOCALIZATION_ROUNDS = 8, 0.25, 8


class CriticTrainer:
    def __init__(
        self,
        critics: BatchedNetwork,
        trainer: FeatureTrainer,
        stage: CriticStage,
        defects: Tensor,
        outliers: Tensor,
    ) -> None:
        """Both `defects` and `outliers` are (count, patches, features).

        A defect's patches all lie on it. An outlier's are all of an image, and few show its defect.
        """
        self._critics, self._trainer, self._stage = critics, trainer, stage
        self._loop: TrainingLoop = trainer.loop
        self._rng = self._loop.training.rng
        self._defects, self._outliers = defects.to(self._rng.device), outliers.to(self._rng.device)
        self._plan = self._loop.plan_stage(stage, stage.batch_size)

    def fit_critics(self) -> None:
        self._trainer.initialize_parameters([self._critics], self._stage)
        self._loop.run_stage(
            "critics", [*self._critics.parameters()], self._iterate_losses, self._plan
        )

    def _iterate_losses(self, sampler: Sampler) -> Iterator[Tensor]:
        batch_size, rng = self._stage.batch_size, self._rng
        mining_steps = [int(progress * self._plan.step_count) for progress in _MINING_PROGRESS]
        bag_count = max(batch_size // 2 // _BAG_SIZE, 1)
        localization_interval = max(self._plan.step_count // _LOCALIZATION_ROUNDS, 1)
        hard_patches = candidates = None
        for step in count(1):
            if step in mining_steps:
                hard_patches = self._mine_patches(sampler)
            if step % localization_interval == 0:
                candidates = self._localize_outliers()
            normal, _ = sampler.sample_batch(batch_size)
            bags = self._sample_bags(self._defects, bag_count)
            if hard_patches is not None:
                hard_count = int(_HARD_BATCH_SHARE * batch_size)
                normal[:hard_count] = hard_patches[
                    rng.sample_integers(len(hard_patches), hard_count)
                ]
            if candidates is not None:
                known_count = max(int(_OUTLIER_BATCH_SHARE * bag_count), 1)
                bags = torch.cat([bags, self._sample_bags(candidates, known_count)])
            defects = bags.flatten(0, 1).float()
            backgrounds, _ = sampler.sample_batch(len(defects))
            defects.lerp_(backgrounds.float(), rng.sample_uniform(len(defects), 1, high=_MAX_BLEND))
            patches = torch.cat([normal.float(), defects])
            logits = self._compute_logits(self._trainer.corrupt_inputs(patches, self._stage, rng))
            bag_logits = logits[:, batch_size:].reshape(-1, _BAG_SIZE).logsumexp(1)
            normal_loss = functional.softplus(logits[:, :batch_size]).mean()
            yield _NORMAL_WEIGHT * normal_loss + functional.softplus(-bag_logits).mean()

    def _sample_bags(self, groups: Tensor, bag_count: int) -> Tensor:
        group_indices = self._rng.sample_integers(len(groups), bag_count, 1)
        return groups[
            group_indices, self._rng.sample_integers(groups.shape[1], bag_count, _BAG_SIZE)
        ]

    def _mine_patches(self, sampler: Sampler) -> Tensor:
        batches = sampler.iterate_epochs(_MINING_ROWS)
        hardest = []
        for _ in range(0, len(sampler), _MINING_ROWS):
            patches, _ = next(batches)
            hardest.append(self._select_worst(patches, 1 + int(_HARD_FRACTION * len(patches))))
        return torch.cat(hardest)

    def _localize_outliers(self) -> Tensor | None:
        """A known defect has no mask, so the critic picks the patches that probably show it."""
        if not len(self._outliers):
            return None
        return torch.stack(
            [self._select_worst(image, _OUTLIER_CANDIDATES) for image in self._outliers]
        )

    @torch.no_grad()
    def _select_worst(self, patches: Tensor, patch_count: int) -> Tensor:
        return patches[self._compute_logits(patches.float()).sum(0).topk(patch_count).indices]

    def _compute_logits(self, patches: Tensor) -> Tensor:
        """Return (critics, patches). Each critic reads its own part of the features."""
        inputs = patches.view(len(patches), self._critics.network_count, -1).transpose(0, 1)
        return apply_layers(self._critics.get_layers(slice(None)), inputs)[..., 0]
