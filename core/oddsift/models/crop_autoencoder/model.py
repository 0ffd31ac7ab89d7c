"""The family's `AnomalyModel` and its loader."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oddsift.errors import ModelError
from oddsift.models.components.autoencoders import pad_row_count
from oddsift.models.components.kernels import optimize_network
from oddsift.models.components.layers import resize_rows
from oddsift.models.components.routed_model import RoutedModel
from oddsift.models.crop_autoencoder.encoder import EncoderOutput
from oddsift.models.crop_autoencoder.networks import CropNetworks, compute_critic_logits
from oddsift.models.protocol import AnomalyModel, ModelDetails, ModelOutput
from oddsift.schema.labels import ClassIndices
from oddsift.schema.manifest import Manifest
from oddsift.schema.model_input import ImageInput, InputSpec, Values
from oddsift.schema.tensors import Tensors

# This keeps the logarithm of a perfect reconstruction's error finite.
_ERROR_EPSILON = 1e-6


class CropAutoencoder(RoutedModel):
    networks: CropNetworks

    def __init__(self, networks: CropNetworks, input_spec: InputSpec) -> None:
        super().__init__(networks, input_spec, clamp_output=False)
        self._critic_head = optimize_network(networks.critic_head.get_layers())

    def preprocess_rows(self, rows: Values) -> Values:
        return rows

    def compute_terms(self, inputs: Tensor, claimed: Tensor) -> ModelOutput:
        row_count, encoded = len(inputs), self._encode_rows(inputs)
        hidden = self._apply_in_tiles(self._router_features, encoded.features)
        classes, routed, margins = self._route_rows(hidden, claimed)
        logits = self._compute_critic_logits(hidden, encoded)
        # The best other class must also beat the reject class: an unreadable image is misrouted
        # with any margin, and would otherwise set the threshold that wrong labels must exceed.
        rivals = torch.stack([-margins[0], logits[:row_count, 0]], 1)

        # With the claimed class's autoencoder, a wrong label's reason would be `feature_error`.
        features, groups = encoded.features[:row_count], self._autoencoders.group_rows(routed)
        residuals = self._autoencoders.reconstruct_groups(features, groups, self._tile_rows)
        mse = residuals.sub_(features.index_select(0, groups.order)).square_().mean(1)
        terms = [
            (mse + _ERROR_EPSILON).log_().index_select(0, groups.inverse),
            -rivals.amax(1),
            *logits[:row_count].T,
        ]
        return ModelOutput(classes, routed, torch.stack(terms), mse.index_select(0, groups.inverse))

    def compute_embeddings(self, inputs: Tensor, class_indices: Tensor) -> Tensor:
        features = self._encode_rows(inputs).features[: len(inputs)]
        return super().compute_embeddings(features, class_indices)

    def explain_rows(self, rows: Values, class_indices: ClassIndices) -> ModelDetails:
        inputs = torch.tensor(np.ascontiguousarray(rows), device=self.device)
        encoded = self._encode_rows(inputs)
        hidden = self._apply_in_tiles(self._router_features, encoded.features)
        logits = self._compute_critic_logits(hidden, encoded)
        peaks = (1 + (logits - self.networks.map_center) / self.networks.map_scale).relu_()
        # The critic sets each channel's peak, and the position logits distribute it over the image.
        weights = functional.logsigmoid(encoded.position_logits)
        weights = (weights - weights.amax((2, 3), keepdim=True)).exp_()
        levels = (peaks[..., None, None] * weights).amax(1, keepdim=True)[: len(rows)]
        maps = functional.interpolate(levels, self._input_spec.shape[:2], mode="bilinear")
        return ModelDetails(maps[:, 0].numpy(force=True), None)

    def _compute_critic_logits(self, hidden: Tensor, encoded: EncoderOutput) -> Tensor:
        return compute_critic_logits(
            self._apply_in_tiles(self._critic_head, hidden),
            self._apply_in_tiles(self._router_head, hidden),
            encoded.position_logits,
        )

    def _encode_rows(self, inputs: Tensor) -> EncoderOutput:
        """Return the encoder's output, with padding rows at the end."""
        outputs = []
        for tile in torch.split(inputs, self._tile_rows):
            padded = torch.constant_pad_nd(tile, (0, 0, 0, pad_row_count(len(tile)) - len(tile)))
            images = resize_rows(padded, self._input_spec.shape, self.networks.image_size)
            outputs.append(self.networks.encoder(images))
        return EncoderOutput(*map(torch.cat, zip(*outputs, strict=True)))


def load_model(manifest: Manifest, tensors: Tensors, device: torch.device) -> AnomalyModel:
    if not isinstance(manifest.input, ImageInput):
        raise ModelError("the manifest is invalid: the family crop_autoencoder needs image input")
    return CropAutoencoder(CropNetworks.from_tensors(manifest, tensors).to(device), manifest.input)
