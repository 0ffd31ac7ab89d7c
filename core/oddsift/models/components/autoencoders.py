"""Runs each row through the autoencoder of its class."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from oddsift.models.components.kernels import optimize_network
from oddsift.models.components.layers import BatchedNetwork

# Kernels round differently for a few rows, and oneDNN caches code for each input shape. Padding to
# a multiple of this keeps a score independent of its batch, and a worker's memory bounded.
_ROW_MULTIPLE = 32

Tile = list[tuple[int, int]]
"""The class index and the row count of each consecutive run of rows."""


def pad_row_count(row_count: int) -> int:
    return row_count + -row_count % _ROW_MULTIPLE


class ClassGroups(NamedTuple):
    """Rows sorted by class, with each class padded by copies of row 0."""

    order: Tensor
    """The input index of each sorted row."""
    inverse: Tensor
    """The sorted index of each input row."""
    row_counts: list[int]

    @classmethod
    def from_classes(cls, classes: Tensor) -> "ClassGroups":
        counts = classes.bincount()
        row_counts = [*map(pad_row_count, counts.tolist())]  # The only synchronization with a GPU.
        padding = -counts % _ROW_MULTIPLE
        sorted_classes, by_class = classes.sort(stable=True)
        targets = (padding.cumsum(0) - padding).index_select(0, sorted_classes)
        targets += torch.arange(len(classes), device=classes.device)
        order = classes.new_zeros(sum(row_counts)).scatter_(0, targets, by_class)
        return cls(order, torch.empty_like(classes).scatter_(0, by_class, targets), row_counts)

    def split_tiles(self, max_rows: int) -> Iterator[tuple[Tile, Tensor]]:
        """Yield each tile and its input indices. Small classes share one; large ones are split."""
        tiles: list[Tile] = [[]]
        lengths = [0]
        for class_index, remaining_rows in enumerate(self.row_counts):
            for remaining_runs in range(-(-remaining_rows // max_rows), 0, -1):
                row_count = pad_row_count(remaining_rows // remaining_runs)
                if lengths[-1] + row_count > max_rows:
                    tiles.append([])
                    lengths.append(0)
                tiles[-1].append((class_index, row_count))
                lengths[-1] += row_count
                remaining_rows -= row_count
        return zip(tiles, self.order.split_with_sizes(lengths), strict=True)


class Autoencoders:
    def __init__(self, network: BatchedNetwork, clamp_output: bool = False) -> None:
        indices = range(network.network_count)
        self._forwards = [optimize_network(network.get_layers(index)) for index in indices]
        self._clamp_output = clamp_output and network.specs[-1].activation != "sigmoid"

    def group_rows(self, classes: Tensor) -> ClassGroups:
        """A shared autoencoder gets one group, which needs the least padding."""
        is_per_class = len(self._forwards) > 1
        return ClassGroups.from_classes(classes if is_per_class else torch.zeros_like(classes))

    def reconstruct_tile(self, inputs: Tensor, tile: Tile) -> Tensor:
        if len(tile) == 1:
            outputs = self._forwards[tile[0][0]](inputs)
        else:
            runs = zip(tile, inputs.split_with_sizes([count for _, count in tile]), strict=True)
            outputs = torch.cat([self._forwards[index](run) for (index, _), run in runs])
        return outputs.clamp_(0, 1) if self._clamp_output else outputs

    def reconstruct_groups(self, inputs: Tensor, groups: ClassGroups, tile_rows: int) -> Tensor:
        """Return the reconstructions in `groups.order`."""
        outputs = [
            self.reconstruct_tile(inputs.index_select(0, indices), tile)
            for tile, indices in groups.split_tiles(tile_rows)
        ]
        return torch.cat(outputs) if outputs[1:] else outputs[0]

    def reconstruct_rows(self, inputs: Tensor, classes: Tensor, tile_rows: int = 1 << 30) -> Tensor:
        groups = self.group_rows(classes)
        return self.reconstruct_groups(inputs, groups, tile_rows).index_select(0, groups.inverse)
