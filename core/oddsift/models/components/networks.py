"""The parameters of a router and its autoencoders."""

import math
from typing import Any, ClassVar, Self

import msgspec
import torch
from torch import nn

from oddsift.errors import ModelError
from oddsift.models.components.architecture import RoutedArchitecture, parse_layers
from oddsift.models.components.layers import BatchedNetwork
from oddsift.schema.images import Shape
from oddsift.schema.manifest import Manifest
from oddsift.schema.tensors import Tensors, pop_tensor


class RoutedNetworks(nn.Module):
    """Tensors start uninitialized. Attribute names are tensor names: see `schema.format_1`."""

    architecture_type: ClassVar[type[RoutedArchitecture]]

    def __init__(
        self, architecture: Any, shape: Shape, class_count: int, router_shape: Shape | None = None
    ) -> None:
        """The router reads the autoencoders' input, unless `router_shape` is given."""
        super().__init__()
        self.architecture, self.value_count = architecture, math.prod(shape)
        autoencoder_count = 1 if architecture.autoencoder.shared else class_count
        layers = architecture.autoencoder.build_layers(shape)
        self.autoencoders = BatchedNetwork(layers, autoencoder_count)
        router_layers = parse_layers(architecture.router.layers, router_shape or shape)
        self.router_features = BatchedNetwork(router_layers)
        feature_shape = (self.router_features.output_size,)
        self.router_head = BatchedNetwork(parse_layers([class_count], feature_shape))

    @classmethod
    def from_tensors(cls, manifest: Manifest, tensors: Tensors, *arguments: Any) -> Self:
        """`arguments` are a subclass's further constructor arguments."""
        try:
            architecture = msgspec.convert(manifest.network, cls.architecture_type, strict=False)
            # On the meta device, a manifest with huge layers is rejected without allocating them.
            with torch.device("meta"):
                networks = cls(
                    architecture, manifest.input.shape, len(manifest.classes), *arguments
                )
        except (msgspec.ValidationError, ValueError) as error:
            raise ModelError(f"the manifest's `network` is invalid: {error}") from error
        state = {}
        for name, expected in networks.state_dict().items():
            array = pop_tensor(tensors, name, tuple(expected.shape), name.endswith("_scale"))
            # The copy is aligned, unlike the file's buffer, and BLAS rounding depends on that.
            state[name] = torch.tensor(array, dtype=torch.float32)
        if tensors:
            raise ModelError(f"the weights don't fit the manifest: unexpected tensors {[*tensors]}")
        networks.load_state_dict(state, assign=True)
        return networks

    @property
    def max_activation_size(self) -> int:
        """The most values that one row has, at the input or after any spatial layer."""
        children = (child for child in self.children() if isinstance(child, BatchedNetwork))
        shapes = [spec.output_shape for child in children for spec in child.specs]
        return max([self.value_count, *(math.prod(shape) for shape in shapes if shape[1:])])
