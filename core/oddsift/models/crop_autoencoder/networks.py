"""The family's parameters: an encoder, and a router, a critic and autoencoders on its features."""

import math

import torch
from torch import Tensor

from oddsift.models.components.architecture import parse_layers
from oddsift.models.components.layers import BatchedNetwork
from oddsift.models.components.networks import RoutedNetworks
from oddsift.models.crop_autoencoder.architecture import CropArchitecture
from oddsift.models.crop_autoencoder.encoder import Encoder
from oddsift.schema.images import Shape


class CropNetworks(RoutedNetworks):
    architecture_type = CropArchitecture

    map_center: Tensor
    """(2,): the critic's logits at which the anomaly map is 1."""
    map_scale: Tensor
    """(2,): the increase of the critic's logits that adds 1 to the anomaly map."""

    def __init__(self, architecture: CropArchitecture, shape: Shape, class_count: int) -> None:
        spec = architecture.encoder
        super().__init__(architecture, (spec.features,), class_count)
        self.image_size = spec.compute_image_size(shape)
        self.encoder = Encoder(spec, self.image_size, math.prod(shape[2:]))
        self.critic_head = BatchedNetwork(parse_layers([2], (self.router_features.output_size,)))
        self.register_buffer("map_center", torch.empty(2))
        self.register_buffer("map_scale", torch.empty(2))
        self._input_value_count = math.prod(shape)

    @property
    def max_activation_size(self) -> int:
        channels, pixel_count = self.architecture.encoder.channels, math.prod(self.image_size)
        stage_sizes = [pixel_count * width // 4**stage for stage, width in enumerate(channels, 1)]
        return max(self._input_value_count, *stage_sizes)


def compute_critic_logits(
    reject_logits: Tensor, class_logits: Tensor, position_logits: Tensor
) -> Tensor:
    """Return (images, 2): the log odds of a shape defect and of a local defect.

    The critic's outputs are two reject classes of the router, so an image that fits no class is
    anomalous even if it resembles no synthetic defect. A local defect also counts at any position.
    """
    shape_logits, patch_logits = (reject_logits - class_logits.logsumexp(1, keepdim=True)).unbind(1)
    return torch.stack(
        [shape_logits, patch_logits + position_logits[:, 1].flatten(1).logsumexp(1)], 1
    )
