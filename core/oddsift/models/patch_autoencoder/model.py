"""The family's `AnomalyModel` and its loader."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oddsift.errors import ModelError
from oddsift.models.components.kernels import optimize_network
from oddsift.models.components.layers import resize_rows
from oddsift.models.components.routed_model import RoutedModel
from oddsift.models.patch_autoencoder.backbone import Backbone
from oddsift.models.patch_autoencoder.features import CRITIC_COUNT, PatchFeatures, extract_features
from oddsift.models.patch_autoencoder.networks import PatchNetworks
from oddsift.models.protocol import AnomalyModel, ModelDetails, ModelOutput
from oddsift.schema.labels import ClassIndices
from oddsift.schema.manifest import Manifest
from oddsift.schema.model_input import ImageInput, InputSpec, Values
from oddsift.schema.tensors import Tensors

_BACKBONE_PREFIX = "backbone."
_GPU_BATCH_PIXELS = 10_000_000
# Stored thresholds depend on these two constants.
_WORST_PATCH_COUNT = 3
_ERROR_EPSILON = 1e-6
# Among normal images, the highest logit varies about 25 times as much as the highest log error.
_MAP_ERROR_WEIGHT = 15
_MAP_RADIUS, _MAP_SURROUNDINGS_WEIGHT = 7, 0.6
_MAX_MAP_EXPONENT = 20


def get_batch_rows(size: tuple[int, int], device: torch.device) -> int:
    """One image already fills a CPU's cache, and alone its score can't depend on its batch."""
    return 1 if device.type == "cpu" else math.ceil(_GPU_BATCH_PIXELS / math.prod(size))


class PatchAutoencoder(RoutedModel):
    networks: PatchNetworks

    def __init__(self, networks: PatchNetworks, backbone: Backbone, input_spec: InputSpec) -> None:
        super().__init__(networks, input_spec, clamp_output=False)
        self._backbone = backbone
        self._critics = [
            optimize_network(networks.critics.get_layers(index)) for index in range(CRITIC_COUNT)
        ]
        self.max_batch_rows = get_batch_rows(networks.image_size, self.device)
        self.parameter_count += sum(tensor.numel() for tensor in backbone.tensors.values())
        self.is_per_class = False

    def preprocess_rows(self, rows: Values) -> Values:
        return rows

    def compute_terms(self, inputs: Tensor, claimed: Tensor) -> ModelOutput:
        features = self._extract_features(inputs)
        router_input = features.pool_router_input()[:, : self.networks.router_width]
        hidden = self._apply_in_tiles(self._router_features, router_input)
        classes, routed, router_term = self._route_rows(hidden, claimed)
        errors = self._compute_errors(features.coarse, classes)
        critic_term, error_term = (
            scores.flatten(1).topk(_WORST_PATCH_COUNT).values.mean(1)
            for scores in self._score_patches(features.fine, errors)
        )
        terms = torch.stack([critic_term, error_term, error_term, router_term[0]])
        return ModelOutput(classes, routed, terms, errors.mean((1, 2, 3)))

    def compute_embeddings(self, inputs: Tensor, class_indices: Tensor) -> Tensor:
        return self._extract_features(inputs).coarse.mean((1, 2))

    def explain_rows(self, rows: Values, class_indices: ClassIndices) -> ModelDetails:
        levels = self.compute_map_levels(rows, class_indices)
        exponents = (levels - self.networks.map_center) / self.networks.map_scale
        exponents = functional.interpolate(exponents, self._input_spec.shape[:2], mode="bilinear")
        maps = exponents[:, 0].clamp_(max=_MAX_MAP_EXPONENT).exp2_()
        return ModelDetails(maps.numpy(force=True), None)

    def compute_map_levels(self, rows: Values, class_indices: ClassIndices) -> Tensor:
        """Return (rows, 1, patch rows, patch columns): the anomaly map before its scaling."""
        inputs, classes = (
            torch.tensor(np.ascontiguousarray(array), device=self.device)
            for array in (rows, class_indices)
        )
        fine, coarse = self._extract_features(inputs)
        logits, log_errors = self._score_patches(fine, self._compute_errors(coarse, classes))
        log_errors = functional.interpolate(log_errors, logits.shape[2:], mode="bilinear")
        levels = logits.add_(log_errors, alpha=_MAP_ERROR_WEIGHT)
        # The inside of a large defect often looks normal, so it gets a share of its surroundings.
        surroundings = functional.avg_pool2d(
            levels, 2 * _MAP_RADIUS + 1, 1, _MAP_RADIUS, count_include_pad=False
        )
        return levels.lerp_(surroundings, _MAP_SURROUNDINGS_WEIGHT)

    def export_tensors(self) -> Tensors:
        return super().export_tensors() | {
            _BACKBONE_PREFIX + name: tensor.contiguous().numpy(force=True)
            for name, tensor in self._backbone.tensors.items()
        }

    def _extract_features(self, inputs: Tensor) -> PatchFeatures:
        images = resize_rows(inputs, self._input_spec.shape, self.networks.image_size)
        return self.networks.standardize_features(extract_features(self._backbone, images))

    def _compute_errors(self, coarse: Tensor, classes: Tensor) -> Tensor:
        patches = coarse.flatten(0, 2)
        patch_classes = classes.repeat_interleave(len(patches) // len(classes))
        residuals = self._autoencoders.reconstruct_rows(patches, patch_classes).sub_(patches)
        return residuals.square_().mean(1).view(len(coarse), 1, *coarse.shape[1:3])

    def _score_patches(self, fine: Tensor, errors: Tensor) -> list[Tensor]:
        inputs = fine.flatten(0, 2).chunk(CRITIC_COUNT, 1)
        logits = [critic(part) for critic, part in zip(self._critics, inputs, strict=True)]
        mean_logits = torch.cat(logits, 1).mean(1).view(len(fine), 1, *fine.shape[1:3])
        return [mean_logits, (errors + _ERROR_EPSILON).log_()]


def load_model(manifest: Manifest, tensors: Tensors, device: torch.device) -> AnomalyModel:
    if not isinstance(manifest.input, ImageInput):
        raise ModelError("the manifest is invalid: the family patch_autoencoder needs image input")
    backbone_tensors = {
        name.removeprefix(_BACKBONE_PREFIX): torch.tensor(tensors.pop(name), dtype=torch.float32)
        for name in [*tensors]
        if name.startswith(_BACKBONE_PREFIX)
    }
    backbone = Backbone(backbone_tensors, device)
    networks = PatchNetworks.from_tensors(manifest, tensors, backbone.feature_count)
    return PatchAutoencoder(networks.to(device), backbone, manifest.input)
