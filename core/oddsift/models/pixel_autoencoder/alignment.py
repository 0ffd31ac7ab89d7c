"""Undoes small shifts, for a model whose training images are centered by their mass."""

import torch
from torch import Tensor

from oddsift.models.components.architecture import parse_layers
from oddsift.models.components.kernels import MAX_QUANTIZED_WEIGHT, optimize_network
from oddsift.models.components.layers import Layer
from oddsift.schema.images import Shape

# A symmetric image's offset is exactly 0.5, which must round the same way on every device.
_ROUNDING_FACTOR = 0.9993
_MIN_MASS = 1e-6


class Aligner:
    def __init__(self, shape: Shape, max_shift: int, device: torch.device) -> None:
        """`shape` is a grayscale image's."""
        self._max_shift = max_shift
        # Coordinates that end at the largest quantized weight can use the integer kernel.
        sides = torch.tensor(shape, dtype=torch.float32, device=device)
        origin = MAX_QUANTIZED_WEIGHT + 1 - sides
        self._center = origin + sides / 2
        axes = [torch.arange(side, device=device) for side in shape]
        coordinates = torch.cartesian_prod(*axes) + origin
        weight = torch.cat([coordinates, torch.ones_like(coordinates[:, :1])], 1)
        (spec,) = parse_layers([3], shape)
        self.compute_moments = optimize_network([Layer(weight, weight.new_zeros(1, 3), spec)])
        self._axes = axes

    def find_offsets(self, moments: Tensor) -> Tensor:
        """Return the (rows, 2) offsets to undo. One over `max_shift` is an anomaly, and gives 0."""
        centroids = moments[:, :2] / moments[:, 2:].clamp(min=_MIN_MASS)
        offsets = centroids.sub_(self._center).mul_(_ROUNDING_FACTOR).round_()
        return offsets.mul_(offsets.abs().amax(1, keepdim=True) <= self._max_shift)

    def undo_offsets(self, rows: Tensor, offsets: Tensor) -> Tensor:
        """The shift is cyclic, so that a defect at the edge stays in the image.

        Only rows with an offset are shifted. Finding them synchronizes with a GPU, once a call.
        """
        indices = offsets.any(1).nonzero()[:, 0]
        if not len(indices):
            return rows
        y, x = (
            (axis + offset[:, None]) % len(axis)
            for axis, offset in zip(self._axes, offsets[indices].long().T, strict=True)
        )
        sources = (y[:, :, None] * x.shape[1] + x[:, None]).flatten(1)
        return rows.index_copy(0, indices, rows.index_select(0, indices).gather(1, sources))
