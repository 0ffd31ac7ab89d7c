"""Runs the backbone over normal and damaged images once, and keeps a bounded sample of patches."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from oddsift.models.components.layers import resize_rows
from oddsift.models.patch_autoencoder.architecture import COARSE_STRIDE, FINE_STRIDE
from oddsift.models.patch_autoencoder.backbone import Backbone
from oddsift.models.patch_autoencoder.features import CRITIC_COUNT, PatchFeatures, extract_features
from oddsift.models.patch_autoencoder.model import get_batch_rows
from oddsift.models.patch_autoencoder.networks import PatchNetworks
from oddsift.schema.labels import ClassIndices
from oddsift.utils.allocator import trim_heap
from oddsift_trainer.data.dataset import Dataset
from oddsift_trainer.data.rows import Indices, Rows
from oddsift_trainer.engine.training_context import ProgressUpdate, TrainingContext
from oddsift_trainer.families.patch_autoencoder.config import FamilyConfig
from oddsift_trainer.families.patch_autoencoder.surface_defects import add_defects

PATCHES_PER_DEFECT = 16

_MAX_SAMPLE_VALUES = 220_000_000
"""For each sample of patches, as float16. This keeps memory independent of the image count."""
_MIN_IMAGES, _MIN_IMAGES_PER_CLASS, _MAX_VARIANTS_PER_IMAGE = 64, 8, 3
# Kept patches between large freed activations fragment the heap, by 30 MB an image.
_IMAGES_PER_TRIM = 8
_MAX_JITTER = 0.02
_STATISTICS_PATCHES = 20_000
_MIN_SCALE, _SCALE_SHRINKAGE = 1e-3, 0.25
# A patch shows a defect if it covers this fraction of what the defect's fullest patch does.
_MIN_RELATIVE_COVERAGE = 0.4
# A defect that spans this fraction of the image's side varies more, and gets more weight.
_LARGE_DEFECT_SPAN, _LARGE_DEFECT_WEIGHT = 0.25, 4


class NormalSample(NamedTuple):
    """Standardized float16 features, and their class indices in ascending order."""

    fine: Tensor
    coarse: Tensor
    coarse_classes: ClassIndices
    router_inputs: Tensor
    router_classes: ClassIndices


class PatchSampler:
    def __init__(
        self,
        dataset: Dataset,
        config: FamilyConfig,
        backbone: Backbone,
        networks: PatchNetworks,
        context: TrainingContext,
    ) -> None:
        self._dataset, self._config, self._context = dataset, config, context
        self._backbone, self._networks = backbone, networks
        self._rng, self._device = np.random.default_rng(config.seed), context.rng.device
        self._pixel_count = math.prod(networks.image_size)
        self._fine_width = len(networks.fine_center)
        self._max_patches = _MAX_SAMPLE_VALUES // self._fine_width

    def sample_normal_patches(self) -> NormalSample:
        """This also fits the networks' feature statistics."""
        networks, training = self._networks, self._dataset.training
        indices = np.sort(self._select_images(self._config.max_images))
        fine_count, coarse_count = (
            min(self._pixel_count // stride**2, math.ceil(self._max_patches / len(indices)))
            for stride in (FINE_STRIDE, COARSE_STRIDE)
        )
        fine, coarse, router_inputs = (
            torch.empty(len(indices), *shape, dtype=torch.float16)
            for shape in (
                (fine_count, self._fine_width),
                (coarse_count, self._backbone.feature_count),
                (networks.router_width,),
            )
        )
        positions = torch.empty(len(indices), coarse_count, dtype=torch.int64)
        coarse_sum = torch.zeros_like(networks.coarse_center)
        images = self._read_variants(training.rows, indices)
        for index, features in enumerate(self._iterate_features("normal", images, len(indices))):
            fine[index], _ = self._draw_patches(features.fine, fine_count)
            coarse[index], positions[index] = self._draw_patches(features.coarse, coarse_count)
            router_inputs[index] = features.pool_router_input()[0, : networks.router_width]
            coarse_sum += features.coarse[0]

        # Smoothing tolerates a small misalignment, and reduces a small set's sampling error.
        center = functional.avg_pool2d(
            coarse_sum.movedim(2, 0) / len(indices), 3, 1, 1, False, False
        )
        networks.coarse_center.copy_(center.movedim(0, 2))
        flat_center = networks.coarse_center.flatten(0, 1).half().cpu()
        for patches, image_positions in zip(coarse, positions, strict=True):
            patches -= flat_center[image_positions]
        fine, coarse = fine.flatten(0, 1), coarse.flatten(0, 1)
        networks.coarse_scale.fill_(_subsample_patches(coarse).std().clamp(min=_MIN_SCALE))
        scale, mean = torch.std_mean(_subsample_patches(fine), 0)
        networks.fine_center.copy_(mean)
        # A channel that is nearly constant in normal images must not dominate in new ones.
        scale = scale.view(CRITIC_COUNT, -1)
        scale = torch.lerp(scale, scale.mean(1, keepdim=True), _SCALE_SHRINKAGE)
        networks.fine_scale.copy_(scale.flatten().clamp_(min=_MIN_SCALE))

        coarse_scale = networks.coarse_scale.item()
        pooled_center = PatchFeatures(center, networks.coarse_center[None]).pool_router_input()
        router_inputs -= pooled_center[0, : networks.router_width].cpu()
        classes = training.classes[indices]
        return NormalSample(
            # A float32 operand would make torch convert the whole sample.
            fine.sub_(mean.half()).div_(networks.fine_scale.half().cpu()),
            coarse.div_(coarse_scale),
            classes.repeat(coarse_count),
            router_inputs.div_(coarse_scale),
            classes,
        )

    def sample_synthetic_defects(self) -> Tensor:
        """Return (defects, PATCHES_PER_DEFECT, features) of standardized fine patches."""
        stage, rows = self._config.critic.training, self._dataset.training.rows
        image_count = self._scale_image_count(stage.damaged_images)
        indices = np.resize(self._select_images(stage.damaged_images), image_count)
        defect_ids: list[NDArray[np.uint8]] = []

        def iterate_damaged_images() -> Iterator[Tensor]:
            donor = self._read_image(rows, indices[-1])[0].numpy()
            for image in self._read_variants(rows, indices):
                damaged = add_defects(image[0].numpy(), donor, stage, self._rng)
                donor = image[0].numpy()
                defect_ids.append(damaged.defect_ids)
                yield torch.from_numpy(damaged.photo)[None]

        bags = [torch.empty(0, PATCHES_PER_DEFECT, self._fine_width).half()]
        for features in self._iterate_features("damaged", iterate_damaged_images(), image_count):
            patch_indices = self._locate_defects(defect_ids.pop(0))
            patches = self._networks.standardize_features(features).fine.flatten(0, 2)
            bags.append(patches[patch_indices].half().cpu())
        return torch.cat(bags)

    def extract_outlier_patches(self) -> Tensor:
        """Return (images, patches, features): all standardized fine patches of known defects."""
        rows, patch_count = self._dataset.outlier_rows, self._pixel_count // FINE_STRIDE**2
        indices = self._rng.permutation(len(rows))[: self._max_patches // patch_count]
        patches = torch.empty(len(indices), patch_count, self._fine_width, dtype=torch.float16)
        images = (self._read_image(rows, index) for index in indices)
        for index, features in enumerate(self._iterate_features("outlier", images, len(indices))):
            patches[index] = self._networks.standardize_features(features).fine.flatten(0, 2)
        return patches

    def _scale_image_count(self, image_count: int) -> int:
        """Larger images have more patches, so fewer of them take the same time."""
        scaled_count = round(image_count * self._config.pixels / self._pixel_count)
        return min(max(scaled_count, _MIN_IMAGES), image_count)

    def _select_images(self, max_count: int) -> Indices:
        """Take one image of each class in turn. A small set's images are repeated."""
        training = self._dataset.training
        min_count = _MIN_IMAGES_PER_CLASS * len(self._dataset.classes)
        class_indices = training.split_by_class(np.arange(len(training)))
        ranks = np.concatenate([self._rng.permutation(len(indices)) for indices in class_indices])
        order = np.tile(np.lexsort((self._rng.random(len(ranks)), ranks)), _MAX_VARIANTS_PER_IMAGE)
        return order[: max(self._scale_image_count(max_count), min_count)]

    def _read_image(self, rows: Rows, index: int) -> Tensor:
        row = torch.tensor(np.ascontiguousarray(rows[index : index + 1]))
        return resize_rows(row, self._dataset.input_spec.shape, self._networks.image_size)

    def _read_variants(self, rows: Rows, indices: Indices) -> Iterator[Tensor]:
        """A repeated image is cropped slightly, which moves its content across the patch grid."""
        seen: set[int] = set()
        size = self._networks.image_size
        for index in indices.tolist():
            image = self._read_image(rows, index)
            if index in seen:
                top, left, bottom, right = self._rng.integers(np.tile(size, 2) * _MAX_JITTER + 1)
                crop = image[:, top : size[0] - bottom, left : size[1] - right]
                image = resize_rows(crop, crop.shape[1:], size).clamp(0, 1)
            seen.add(index)
            yield image

    def _iterate_features(
        self, kind: str, images: Iterator[Tensor], image_count: int
    ) -> Iterator[PatchFeatures]:
        """Yield each image's features, as a batch of one."""
        batch_rows, done_count = get_batch_rows(self._networks.image_size, self._device), 0
        while batch := [*islice(images, batch_rows)]:
            fine, coarse = extract_features(self._backbone, torch.cat(batch).to(self._device))
            yield from map(PatchFeatures, fine.chunk(len(batch)), coarse.chunk(len(batch)))
            done_count += len(batch)
            if done_count % _IMAGES_PER_TRIM == 0:
                trim_heap()
            update = ProgressUpdate(f"{kind} images", done_count, image_count)
            self._context.report_progress(update)

    def _draw_patches(self, features: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Return `count` of one image's patches, and their indices."""
        patches = features.flatten(0, 2)
        indices = torch.from_numpy(self._rng.permutation(len(patches))[:count])
        return patches[indices], indices

    def _locate_defects(self, defect_ids: NDArray[np.uint8]) -> Tensor:
        """Return (defects, PATCHES_PER_DEFECT) indices of patches that show each defect."""
        height, width = (side // FINE_STRIDE for side in defect_ids.shape)
        bags: list[Sequence[int]] = []
        for defect_id in range(1, int(defect_ids.max()) + 1):
            pixels = np.array(np.nonzero(defect_ids == defect_id))
            cells = (pixels + FINE_STRIDE // 2) // FINE_STRIDE
            coverage = np.bincount(np.ravel_multi_index(tuple(cells), (height, width), mode="clip"))
            candidates = np.flatnonzero(coverage >= _MIN_RELATIVE_COVERAGE * coverage.max())
            is_large = np.ptp(pixels, axis=1).max() ** 2 > _LARGE_DEFECT_SPAN**2 * self._pixel_count
            shape = (_LARGE_DEFECT_WEIGHT if is_large else 1, PATCHES_PER_DEFECT)
            bags += self._rng.choice(candidates, shape).tolist()
        return torch.tensor(bags, dtype=torch.int64).view(-1, PATCHES_PER_DEFECT)


def _subsample_patches(patches: Tensor) -> Tensor:
    return patches[:: 1 + len(patches) // _STATISTICS_PATCHES].float()
