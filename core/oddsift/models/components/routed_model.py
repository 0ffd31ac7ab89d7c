"""The part of `AnomalyModel` that is common to a router with per-class autoencoders."""

import math

import numpy as np
import torch
from torch import Tensor

from oddsift.models.components.autoencoders import Autoencoders, pad_row_count
from oddsift.models.components.kernels import optimize_network
from oddsift.models.components.layers import Forward, apply_layers, scale_to_unit_range
from oddsift.models.components.networks import RoutedNetworks
from oddsift.models.protocol import ModelDetails
from oddsift.schema.labels import UNLABELED, ClassIndices
from oddsift.schema.model_input import InputSpec, Values
from oddsift.schema.tensors import Tensors

# A CPU tile's activations should fit in cache. A GPU is fastest with few, large launches.
_CPU_TILE_VALUES = 400_000
_GPU_TILE_VALUES = 52_000_000
_CPU_TILE_ROW_RANGE = (64, 512)
_TILES_PER_CPU_BATCH = 8
# Bounds the host's temporary copies of a batch, which take up to 12 bytes a value.
_MAX_HOST_VALUES = 16 << 20


class RoutedModel:
    def __init__(self, networks: RoutedNetworks, input_spec: InputSpec, clamp_output: bool) -> None:
        self.networks, self._input_spec = networks.requires_grad_(False), input_spec
        self.device = networks.router_head.weights[0].device
        self.term_names: tuple[str, ...] = networks.architecture.term_names
        self.parameter_count = sum(parameter.numel() for parameter in networks.parameters())
        self.is_per_class = networks.autoencoders.network_count > 1
        self._router_features = optimize_network(networks.router_features.get_layers())
        self._router_head = optimize_network(networks.router_head.get_layers())
        self._autoencoders = Autoencoders(networks.autoencoders, clamp_output)

        row_size = networks.max_activation_size
        self._max_host_rows = pad_row_count(_MAX_HOST_VALUES // input_spec.value_count + 1)
        if self.device.type == "cpu":
            tile_rows = int(np.clip(_CPU_TILE_VALUES // row_size, *_CPU_TILE_ROW_RANGE))
            self._tile_rows = pad_row_count(tile_rows)
            self.max_batch_rows = min(self._tile_rows * _TILES_PER_CPU_BATCH, self._max_host_rows)
        else:
            self._tile_rows = pad_row_count(_GPU_TILE_VALUES // max(row_size, 256) + 1)
            self.max_batch_rows = self._tile_rows

    def preprocess_rows(self, rows: Values) -> Values:
        """Invert images with a light background: the networks expect 0 for the background."""
        return self._input_spec.normalize_polarity(rows)

    def _postprocess_rows(self, outputs: Values) -> Values:
        """The inverse of `preprocess_rows`."""
        return self._input_spec.normalize_polarity(outputs)

    def compute_embeddings(self, inputs: Tensor, class_indices: Tensor) -> Tensor:
        """Return the output of the narrowest hidden layer of each row's autoencoder."""
        network = self.networks.autoencoders
        widths = [math.prod(spec.output_shape) for spec in network.specs[:-1]]
        depth = widths.index(min(widths)) + 1
        network_indices = class_indices % network.network_count
        embeddings = torch.empty(len(inputs), min(widths), dtype=torch.float32, device=self.device)
        for network_index in set(network_indices.tolist()):
            encoder = network.get_layers(network_index)[:depth]
            row_indices = (network_indices == network_index).nonzero()[:, 0]
            for indices in torch.split(row_indices, self._tile_rows):
                embeddings[indices] = apply_layers(encoder, scale_to_unit_range(inputs[indices]))
        return embeddings

    def explain_rows(self, rows: Values, class_indices: ClassIndices) -> ModelDetails:
        inputs, classes = (
            torch.tensor(np.ascontiguousarray(array), device=self.device)
            for array in (self.preprocess_rows(rows), class_indices)
        )
        outputs = self._reconstruct_rows(inputs, classes)
        shape = (-1, *self._input_spec.shape)
        error = (outputs - scale_to_unit_range(inputs)).square_().numpy(force=True).reshape(shape)
        reconstruction = self._postprocess_rows(outputs.numpy(force=True)).reshape(shape)
        return ModelDetails(error.mean(3) if error.ndim == 4 else error, reconstruction)

    def export_tensors(self) -> Tensors:
        state = self.networks.state_dict()
        return {name: tensor.numpy(force=True) for name, tensor in state.items()}

    def _reconstruct_rows(self, inputs: Tensor, classes: Tensor) -> Tensor:
        return self._autoencoders.reconstruct_rows(inputs, classes, self._tile_rows)

    def _route_rows(self, features: Tensor, claimed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the class indices, the routed indices and the (1, rows) `other_class` term.

        That term is the margin of the best other class's logit over the row's own class's.
        """
        logits = self._apply_in_tiles(self._router_head, features)[: len(claimed)]
        routed = logits.argmax(1)
        classes = torch.where(claimed == UNLABELED, routed, claimed)
        class_logits = logits.gather(1, classes[:, None]).T
        if logits.shape[1] == 1:
            return classes, routed, torch.zeros_like(class_logits)
        best_other_logits = logits.scatter(1, classes[:, None], -torch.inf).amax(1)
        return classes, routed, best_other_logits - class_logits

    def _apply_in_tiles(self, forward: Forward, inputs: Tensor) -> Tensor:
        """Return `forward(inputs)`, with padding rows at the end.

        These outputs are narrow, so a full batch fits in cache and takes one call. Any other row
        count is split into tiles, since oneDNN caches code for each shape.
        """
        batch_count, remainder = divmod(len(inputs), self.max_batch_rows)
        tile_count, remainder = divmod(remainder, self._tile_rows)
        lengths = [self.max_batch_rows] * batch_count + [self._tile_rows] * tile_count
        *tiles, last = inputs.split_with_sizes(lengths + [remainder] * (remainder > 0))
        if padding := pad_row_count(len(last)) - len(last):
            last = torch.constant_pad_nd(last, (0, 0, 0, padding))
        return torch.cat([*map(forward, tiles), forward(last)]) if tiles else forward(last)
