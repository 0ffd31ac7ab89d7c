"""Draws random batches from one split, which it holds on the training device."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from oddsift.models.components.layers import scale_to_unit_range
from oddsift.schema.labels import ClassIndices
from oddsift.schema.model_input import Values
from oddsift_trainer.data.random_generator import RandomGenerator


class Sampler:
    def __init__(self, rows: Values, classes: ClassIndices, rng: RandomGenerator) -> None:
        """`rows` must be sorted by class."""
        self.rng = rng
        self._rows = torch.from_numpy(rows).to(rng.device)
        self._classes = torch.from_numpy(classes).to(rng.device)
        self._class_sizes = torch.from_numpy(np.bincount(classes)).to(rng.device)[:, None]
        self._class_starts = self._class_sizes.cumsum(0) - self._class_sizes

    def __len__(self) -> int:
        return len(self._rows)

    def sample_batch(self, row_count: int) -> tuple[Tensor, Tensor]:
        """Return (row_count, values), sampled with replacement, and their class indices."""
        return self._gather_rows(self.rng.sample_integers(len(self), row_count))

    def sample_per_class(self, row_count: int) -> Tensor:
        """Return (classes, row_count, values)."""
        draws = self.rng.sample_integers(2**31 - 1, len(self._class_sizes), row_count)
        indices = self._class_starts + draws % self._class_sizes
        return self._gather_rows(indices.flatten())[0].view(*indices.shape, -1)

    def iterate_epochs(self, batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield batches as `sample_batch` does, but without replacement within each epoch."""
        while True:
            indices = self.rng.sample_permutation(len(self))
            yield from map(self._gather_rows, torch.split(indices, batch_size))

    def _gather_rows(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        return scale_to_unit_range(self._rows.index_select(0, indices)), self._classes[indices]
