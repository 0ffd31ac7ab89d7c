"""Selects the fastest available inference kernels. Their results differ only in rounding."""

from functools import partial

import torch
from torch import Tensor

from oddsift.models.components.layers import (
    LEAKY_RELU_SLOPE,
    Forward,
    Layer,
    apply_layers,
    scale_to_unit_range,
)

# Seven bits, because x86 without VNNI sums two pixel-by-weight products in 16 bits.
MAX_QUANTIZED_WEIGHT = 63
_BATCH_SIZE_HINT = 256


def quantize_weights(weight: Tensor) -> None:
    """Round `weight`, of shape (..., outputs, pixels), in place to 7 bits per output.

    uint8 inputs can then use integer kernels, which are four times as fast. The model stores the
    rounded weights, so float inputs and other devices compute the same function.
    """
    levels, scale = _compute_quantization(weight)
    weight.copy_(levels * scale)


def optimize_network(layers: list[Layer]) -> Forward:
    """Return the forward pass of one network, for float or uint8 inputs."""
    (first, *others) = layers = _fuse_linear_layers(layers)
    is_x86 = first.weight.is_cpu and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (is_x86 and torch.backends.mkldnn.is_available()):  # type: ignore[no-untyped-call]
        return lambda inputs: apply_layers(layers, scale_to_unit_range(inputs))
    # torch's default, MKL, leaves AVX-512 unused on AMD and so runs at half of oneDNN's speed.
    # These are the operators that torch.compile emits, and they need no compiler.
    float_layer, uint8_layer = _pack_float_layer(first), _pack_uint8_layer(first)
    later_layers = [*map(_pack_float_layer, others)]

    def apply_packed_layers(inputs: Tensor) -> Tensor:
        if uint8_layer and inputs.dtype == torch.uint8:
            values = uint8_layer(inputs)
        else:
            values = float_layer(scale_to_unit_range(inputs))
        for layer in later_layers:
            values = layer(values)
        return values

    return apply_packed_layers


def _fuse_linear_layers(layers: list[Layer]) -> list[Layer]:
    """Multiply small dense layers with no activation between them into one."""
    fused = layers[:1]
    for weight, bias, spec in layers[1:]:
        previous = fused[-1]
        is_linear = (
            previous.spec.activation == "none" and previous.spec.kind == spec.kind == "dense"
        )
        if is_linear and previous.weight.shape[0] * weight.shape[1] <= 64 * 64:
            spec = spec._replace(input_shape=previous.spec.input_shape)
            fused[-1] = Layer(previous.weight @ weight, previous.bias @ weight + bias, spec)
        else:
            fused.append(Layer(weight, bias, spec))
    return fused


def _pack_float_layer(layer: Layer) -> Forward:
    weight, bias, spec = layer
    if spec.kind != "dense":
        return partial(apply_layers, [layer])
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.mT.contiguous(), _BATCH_SIZE_HINT)
    linear = torch.ops.mkldnn._linear_pointwise.default
    activation, scalars = _get_onednn_activation(layer)
    return partial(linear, W=packed, B=bias[0], attr=activation, scalars=scalars, algorithm="")


def _pack_uint8_layer(layer: Layer) -> Forward | None:
    """Return None if oneDNN has no such kernel, or the weights are not quantized."""
    weight, bias, spec = layer
    if spec.kind != "dense" or spec.activation == "sigmoid":
        return None
    activation, scalars = _get_onednn_activation(layer)
    levels, scale = _compute_quantization(weight.mT)
    if not torch.allclose(levels * scale, weight.mT, rtol=1e-6, atol=0):
        return None
    packed = torch.ops.onednn.qlinear_prepack(
        levels.to(torch.int8).contiguous(), [_BATCH_SIZE_HINT, len(weight)]
    )
    linear = torch.ops.onednn.qlinear_pointwise.default
    weights = (packed, scale[:, 0], torch.zeros(len(scale), dtype=torch.int64), bias[0])
    return lambda pixels: linear(
        pixels, 1 / 255, 0, *weights, 1.0, 0, torch.float32, activation, scalars, ""
    )


def _get_onednn_activation(layer: Layer) -> tuple[str, list[float]]:
    name = layer.spec.activation
    return name, [LEAKY_RELU_SLOPE] if name == "leaky_relu" else []


def _compute_quantization(weight: Tensor) -> tuple[Tensor, Tensor]:
    scale = weight.abs().amax(-1, keepdim=True).clamp(min=1e-30) / MAX_QUANTIZED_WEIGHT
    return (weight / scale).round(), scale
