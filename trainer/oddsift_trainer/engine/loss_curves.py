"""Stores each training stage's losses with the weights, for the report."""

from typing import NamedTuple

import numpy as np

from oddsift.artifacts.weights import RECORD_PREFIX, decode_weights
from oddsift.schema.stored_model import StoredModel
from oddsift.schema.tensors import Tensors

_CURVE_PREFIX = f"{RECORD_PREFIX}curve."


class LossPoint(NamedTuple):
    epoch: float
    loss: float
    """The mean since the previous point."""
    validation_loss: float


LossCurves = dict[str, list[LossPoint]]
"""Keyed by stage name, in training order."""


def export_loss_curves(curves: LossCurves) -> Tensors:
    return {
        f"{_CURVE_PREFIX}{index:03}.{stage}": np.array(points, np.float32)
        for index, (stage, points) in enumerate(curves.items())
    }


def load_loss_curves(model: StoredModel) -> LossCurves:
    tensors = decode_weights(model)
    return {
        name.rpartition(".")[2]: [LossPoint(*row) for row in tensors[name].tolist()]
        for name in sorted(tensors)
        if name.startswith(_CURVE_PREFIX)
    }
