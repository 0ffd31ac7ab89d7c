"""The family's `AnomalyModel` and its loader."""

from functools import partial

import torch
from torch import Tensor

from oddsift.errors import ModelError
from oddsift.models.components.kernels import optimize_network
from oddsift.models.components.routed_model import RoutedModel
from oddsift.models.pixel_autoencoder.alignment import Aligner
from oddsift.models.pixel_autoencoder.architecture import CRITIC_TERMS
from oddsift.models.pixel_autoencoder.networks import PixelNetworks
from oddsift.models.pixel_autoencoder.terms import compute_error_sums, compute_pixel_terms
from oddsift.models.protocol import AnomalyModel, ModelOutput
from oddsift.schema.manifest import Manifest
from oddsift.schema.model_input import ImageInput, InputSpec
from oddsift.schema.tensors import Tensors


class PixelAutoencoder(RoutedModel):
    networks: PixelNetworks

    def __init__(self, networks: PixelNetworks, input_spec: InputSpec) -> None:
        super().__init__(networks, input_spec, clamp_output=True)
        self._has_critic = networks.architecture.critic is not None
        if self._has_critic:
            self._error_features = optimize_network(networks.error_features.get_layers())
            self._critic_head = optimize_network(networks.critic_head.get_layers())
        features = networks.critic_features
        self._critic_features = optimize_network(features.get_layers()) if features else None
        self._aligner: Aligner | None = None
        if centering := networks.architecture.centering:
            self._aligner = Aligner(input_spec.shape, centering.max_shift, self.device)
            self._shift_penalty = centering.shift_penalty

    def compute_terms(self, inputs: Tensor, claimed: Tensor) -> ModelOutput:
        networks, value_count = self.networks, inputs.shape[1]
        inputs, offsets = self._align_rows(inputs)
        router_input = networks.prepare_router_input(inputs)
        features = self._apply_in_tiles(self._router_features, router_input)
        classes, routed, router_term = self._route_rows(features, claimed)

        groups = self._autoencoders.group_rows(classes)
        min_uncertainty = networks.min_uncertainty
        scratch = min_uncertainty.new_empty(min(self._tile_rows, len(groups.order)), value_count)
        error_features, tile_sums = [], []
        for tile, indices in groups.split_tiles(self._tile_rows):
            pixels = inputs.index_select(0, indices)
            reconstructions = self._autoencoders.reconstruct_tile(pixels, tile)
            error, sums = compute_error_sums(pixels, reconstructions, min_uncertainty, scratch)
            if self._has_critic:
                error_features.append(self._error_features(error))
            tile_sums.append(sums)
        sums = torch.cat(tile_sums, 1)
        pixel_terms = compute_pixel_terms(sums, value_count)
        terms = [pixel_terms.index_select(1, groups.inverse), router_term]

        if self._has_critic:
            if self._critic_features:
                features = self._apply_in_tiles(self._critic_features, inputs)
            logits = networks.compute_critic_logits(
                partial(self._apply_in_tiles, self._critic_head),
                [features.index_select(0, groups.order), torch.cat(error_features)],
                pixel_terms.T,
                classes.index_select(0, groups.order),
            )
            terms.append(logits := logits.index_select(0, groups.inverse).T)
            if offsets is not None:
                shape_logits = logits[CRITIC_TERMS.index("odd_shape")]
                shape_logits.add_(offsets.any(1), alpha=self._shift_penalty)
        mse = sums[0].index_select(0, groups.inverse) / value_count
        return ModelOutput(classes, routed, torch.cat(terms), mse)

    def compute_embeddings(self, inputs: Tensor, class_indices: Tensor) -> Tensor:
        return super().compute_embeddings(self._align_rows(inputs)[0], class_indices)

    def _reconstruct_rows(self, inputs: Tensor, classes: Tensor) -> Tensor:
        """Shift each reconstruction back, so that it and the anomaly map match the input."""
        inputs, offsets = self._align_rows(inputs)
        outputs = super()._reconstruct_rows(inputs, classes)
        if self._aligner is None or offsets is None:
            return outputs
        return self._aligner.undo_offsets(outputs, -offsets)

    def _align_rows(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the centered rows, and their offsets if the model has `centering`."""
        if (aligner := self._aligner) is None:
            return inputs, None
        moments = self._apply_in_tiles(aligner.compute_moments, inputs)[: len(inputs)]
        offsets = aligner.find_offsets(moments)
        return aligner.undo_offsets(inputs, offsets), offsets


def load_model(manifest: Manifest, tensors: Tensors, device: torch.device) -> AnomalyModel:
    if not isinstance(manifest.input, ImageInput):
        raise ModelError("the manifest is invalid: a table needs `scaling: standard`")
    return PixelAutoencoder(
        PixelNetworks.from_tensors(manifest, tensors).to(device), manifest.input
    )
