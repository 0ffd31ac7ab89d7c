"""Serializes a model's named tensors as safetensors."""

import safetensors.numpy

from oddsift.errors import ModelError
from oddsift.schema import format_1
from oddsift.schema.stored_model import StoredModel
from oddsift.schema.tensors import Tensors

RECORD_PREFIX = "record."
"""Marks the tensors that calibration and the report need, and scoring doesn't."""


def encode_weights(tensors: Tensors, model_format: int) -> bytes:
    return safetensors.numpy.save(
        format_1.encode_tensor_names(tensors) if model_format == 1 else tensors
    )


def decode_weights(model: StoredModel) -> Tensors:
    try:
        tensors = safetensors.numpy.load(model.weights)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise ModelError(f"the weights are not valid safetensors: {error}") from error
    return format_1.decode_tensor_names(tensors) if model.manifest.format == 1 else tensors
