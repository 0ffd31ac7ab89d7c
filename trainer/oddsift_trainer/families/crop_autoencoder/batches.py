"""Builds the encoder's training batches: augmented normal images, and defects."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from oddsift.models.crop_autoencoder.encoder import compute_luminance
from oddsift_trainer.data.augmentations import create_grid, create_rotation, sample_noise_field
from oddsift_trainer.data.random_generator import RandomGenerator
from oddsift_trainer.data.sampler import Sampler
from oddsift_trainer.families.crop_autoencoder.config import DefectName, EncoderStage
from oddsift_trainer.families.crop_autoencoder.defects import (
    PATCH_DEFECTS,
    SHAPE_DEFECTS,
    resample_images,
    sample_signs,
)
from oddsift_trainer.families.crop_autoencoder.invariances import estimate_polarity

# A pixel counts as changed from this many of its image's standard deviations.
_CHANGE_THRESHOLD = 0.75
_MIN_CONTRAST = 0.02
_KNOWN_DEFECTS_PER_BATCH = 4
_BATCHES_PER_BLOCK = 8
"""Defects are created for this many batches at once, since calls on a few images are slow."""


class TrainingBatch(NamedTuple):
    """Normal images come first, then shape defects, local defects and known defects."""

    images: Tensor  # (images, height, width, channels)
    classes: Tensor
    """The class of each normal image."""
    masks: Tensor  # (images, height, width), 1 where a synthetic defect changed the image
    counts: tuple[int, int, int, int]


@dataclass(frozen=True)
class BatchBuilder:
    stage: EncoderStage
    shape: tuple[int, int, int]
    any_polarity: bool
    known_defects: Sampler | None

    def iterate_batches(self, sampler: Sampler) -> Iterator[TrainingBatch]:
        rng, normal_count = sampler.rng, self.stage.batch_size
        damage = self._select_damage()
        shape_count = sum(count for name, count in damage.items() if name in SHAPE_DEFECTS)
        known_count = _KNOWN_DEFECTS_PER_BATCH if self.known_defects else 0
        counts = (normal_count, shape_count, sum(damage.values()) - shape_count, known_count)
        while True:
            for defects in self._create_defects(sampler, damage):
                rows, classes = sampler.sample_batch(normal_count)
                if self.known_defects:
                    rows = torch.cat([rows, self.known_defects.sample_batch(known_count)[0]])
                unmasked = functional.pad(rows.view(-1, *self.shape), (0, 1))
                images = torch.cat([unmasked[:normal_count], defects, unmasked[normal_count:]])
                # Defects are resampled last, like normal images, so that interpolation is no cue.
                images = self._jitter_geometry(images, rng)
                images, masks = self._jitter_lighting(images[..., :-1], rng), images[..., -1]
                yield TrainingBatch(images, classes, masks, counts)

    def augment_rows(self, rows: Tensor, rng: RandomGenerator) -> Tensor:
        """Return variants of the normal `rows` that are still normal, as images."""
        return self._jitter_lighting(self._jitter_geometry(rows.view(-1, *self.shape), rng), rng)

    def _select_damage(self) -> dict[DefectName, int]:
        """Return `stage.damage` with shape defects first, and without `tint` for gray images."""
        return {
            name: self.stage.damage[name]
            for name in SHAPE_DEFECTS | PATCH_DEFECTS
            if name in self.stage.damage and (name != "tint" or self.shape[2] == 3)
        }

    def _create_defects(self, sampler: Sampler, damage: dict[DefectName, int]) -> Tensor:
        """Return (batches, defects, height, width, channels + 1). The last channel is the mask."""
        groups = []
        for name, count in damage.items():
            sources = sampler.sample_batch(_BATCHES_PER_BLOCK * count)[0].view(-1, *self.shape)
            polarity, add_defect = estimate_polarity(sources), (SHAPE_DEFECTS | PATCH_DEFECTS)[name]
            defects = add_defect(_apply_polarity(sources, polarity), sampler.rng)
            defects = _apply_polarity(defects, polarity)
            group = torch.cat([defects, _compute_change_masks(sources, defects)], 3)
            groups.append(group.view(_BATCHES_PER_BLOCK, count, *group.shape[1:]))
        return torch.cat(groups, 1)

    def _jitter_geometry(self, images: Tensor, rng: RandomGenerator) -> Tensor:
        image_count, max_offset = len(images), 2 * self.stage.max_shift
        scale = rng.sample_log_uniform(image_count, 1, 1, low=0.87, high=1.15)
        linear = torch.eye(2, device=rng.device) + 0.06 * rng.sample_normal(image_count, 2, 2)
        linear = scale * create_rotation(0.05 * rng.sample_normal(image_count)) @ linear
        offset = rng.sample_uniform(image_count, 2, 1, low=-max_offset, high=max_offset)
        return resample_images(images, linear @ create_grid(images) + offset)

    def _jitter_lighting(self, images: Tensor, rng: RandomGenerator) -> Tensor:
        """Vary gamma, shading, sharpness, noise and exposure. The hue changes only slightly."""
        image_count, height, width, channel_count = images.shape
        gamma = rng.sample_log_uniform(image_count, 1, 1, 1, low=0.7, high=1.4)
        images = images.clamp(1e-3, 1).log_().mul_(gamma).exp_()
        if self.any_polarity:
            images = _apply_polarity(images, sample_signs(rng, image_count))
        mean = images.mean((1, 2, 3), keepdim=True)
        detail, contrast = images - mean, _compute_contrast(images)
        padded = functional.pad(detail.movedim(3, 1), (1, 1, 1, 1), "replicate").movedim(1, 3)
        blurred = (
            padded[:, 2:, 1:-1] + padded[:, :-2, 1:-1] + padded[:, 1:-1, 2:] + padded[:, 1:-1, :-2]
        )
        detail = detail.lerp(blurred / 4, rng.sample_uniform(image_count, 1, 1, 1, low=-1.5))
        shading = sample_noise_field(images, rng, 1, 2.5).view(-1, height, width, 1)
        shading_gain, offset_gain = rng.sample_normal(2, image_count, 1, 1, 1)
        detail = (
            detail * (0.15 * shading_gain * shading).exp() + 0.4 * offset_gain * contrast * shading
        )
        noise = rng.sample_pixel_noise(images.flatten(1)).view(images.shape) - 0.5
        detail += (
            noise * contrast * rng.sample_uniform(image_count, 1, 1, 1, low=-0.5, high=0.8).relu()
        )
        exposure = rng.sample_log_uniform(image_count, 1, 1, 1, low=0.7, high=1.3)
        white_balance = 1 + 0.02 * rng.sample_normal(image_count, 1, 1, channel_count)
        return torch.mul(detail + mean, exposure * white_balance)


def _apply_polarity(images: Tensor, polarity: Tensor) -> Tensor:
    """Invert the luminance, but not the hue, of the images whose `polarity` is -1."""
    return images.addcmul(
        (polarity < 0).float()[:, None, None, None], 1 - 2 * compute_luminance(images)
    )


def _compute_contrast(images: Tensor) -> Tensor:
    luminance = compute_luminance(images)
    centered = luminance - luminance.mean((1, 2), keepdim=True)
    return centered.square().mean((1, 2), keepdim=True).sqrt()


def _compute_change_masks(sources: Tensor, defects: Tensor) -> Tensor:
    threshold = _CHANGE_THRESHOLD * _compute_contrast(sources).clamp(_MIN_CONTRAST, 0.12)
    return (compute_luminance((defects - sources).abs()) > threshold).float()
