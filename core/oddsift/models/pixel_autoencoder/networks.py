"""The family's parameters: a router, autoencoders and an optional critic."""

import torch
from torch import Tensor

from oddsift.models.components.architecture import parse_layers
from oddsift.models.components.layers import BatchedNetwork, Forward
from oddsift.models.components.networks import RoutedNetworks
from oddsift.models.pixel_autoencoder.architecture import (
    CRITIC_INPUT_TERMS,
    CRITIC_TERMS,
    PIXEL_TERMS,
    PixelArchitecture,
)
from oddsift.schema.images import Shape


class PixelNetworks(RoutedNetworks):
    architecture_type = PixelArchitecture

    min_uncertainty: Tensor
    """(values,): a floor for the reconstruction's uncertainty, higher where normal images vary."""
    critic_center: Tensor
    """With `critic_scale`, this standardizes the critic's input terms."""
    critic_scale: Tensor

    def __init__(self, architecture: PixelArchitecture, shape: Shape, class_count: int) -> None:
        super().__init__(architecture, shape, class_count)
        self.register_buffer("min_uncertainty", torch.empty(self.value_count))
        if architecture.centering and len(shape) > 2:
            raise ValueError(f"`centering` needs grayscale images, and the shape is {shape}")
        self.critic_features: BatchedNetwork | None = None
        if not (critic := architecture.critic):
            return
        if critic.features:
            self.critic_features = BatchedNetwork(parse_layers(critic.features, shape))
        error_layers = parse_layers([f"{critic.error_features} swish"], shape)
        self.error_features = BatchedNetwork(error_layers)
        term_count = len(PIXEL_TERMS[CRITIC_INPUT_TERMS])
        feature_count = (self.critic_features or self.router_features).output_size
        head_shape = (feature_count + critic.error_features + term_count,)
        head_layers = [*critic.layers, class_count * len(CRITIC_TERMS)]
        self.critic_head = BatchedNetwork(parse_layers(head_layers, head_shape))
        self.register_buffer("critic_center", torch.empty(term_count))
        self.register_buffer("critic_scale", torch.empty(term_count))

    def prepare_router_input(self, pixels: Tensor) -> Tensor:
        if (level := self.architecture.router.binarize_above) is None:
            return pixels
        if pixels.dtype == torch.uint8:
            return torch.gt(pixels, level).to(torch.uint8).mul_(255)
        return torch.gt(pixels, (level + 0.5) / 255).float()

    def compute_critic_logits(
        self, head: Forward, features: list[Tensor], pixel_terms: Tensor, classes: Tensor
    ) -> Tensor:
        """Return the (rows, critic terms) log odds that each image has a defect, for its class.

        `features` are those of the image and of its error map.
        """
        input_terms = pixel_terms[:, CRITIC_INPUT_TERMS].contiguous()
        logits = head(
            torch.cat([*features, (input_terms - self.critic_center) / self.critic_scale], 1)
        )
        indices = classes[:, None, None].expand(-1, 1, len(CRITIC_TERMS))
        return logits.view(len(classes), -1, len(CRITIC_TERMS)).gather(1, indices)[:, 0]
