"""Dense and convolutional layers, and their portable forward pass."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from oddsift.models.components.architecture import KERNEL_SIZE, Activation, LayerSpec
from oddsift.models.components.precision import use_full_precision
from oddsift.schema.images import Shape

Forward = Callable[[Tensor], Tensor]

LEAKY_RELU_SLOPE = 0.01
_ACTIVATIONS: dict[Activation, Forward] = {
    "none": lambda values: values,
    "relu": torch.relu_,
    "leaky_relu": lambda values: functional.leaky_relu(values, LEAKY_RELU_SLOPE),
    "swish": functional.silu,
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
}


class Layer(NamedTuple):
    weight: Tensor  # (..., inputs, outputs)
    bias: Tensor  # (..., 1, outputs)
    spec: LayerSpec

    def without_activation(self) -> "Layer":
        return self._replace(spec=self.spec._replace(activation="none"))


class BatchedNetwork(nn.Module):
    """Networks of one architecture, whose weights are stacked so that they train as one model."""

    def __init__(self, specs: Sequence[LayerSpec], network_count: int = 1) -> None:
        super().__init__()
        self.specs, self.network_count = specs, network_count
        self.output_size = math.prod(specs[-1].output_shape)
        shapes = [spec.weight_shape for spec in specs]
        self.weights = nn.ParameterList(torch.empty(network_count, *shape) for shape in shapes)
        self.biases = nn.ParameterList(torch.empty(network_count, 1, shape[0]) for shape in shapes)

    def get_layers(self, index: int | slice = 0) -> list[Layer]:
        return [
            Layer(weight[index].mT, bias[index], spec)
            for weight, bias, spec in zip(self.weights, self.biases, self.specs, strict=True)
        ]


def scale_to_unit_range(pixels: Tensor, out: Tensor | None = None) -> Tensor:
    """Convert uint8 to floats in 0..1, in `out` if given. Floats are returned unchanged."""
    if pixels.dtype != torch.uint8:
        return pixels
    return (pixels.float() if out is None else out.copy_(pixels)).mul_(1 / 255)


def resize_rows(rows: Tensor, shape: Shape, size: tuple[int, int]) -> Tensor:
    """Convert flat `rows` of `shape` to (images, *size, channels), in 0..1."""
    images = scale_to_unit_range(rows).reshape(len(rows), *shape[:2], -1)
    if shape[:2] == size:
        return images
    resized = functional.interpolate(images.movedim(3, 1), size, mode="bilinear", antialias=True)
    return resized.movedim(1, 3)


def apply_layers(layers: Sequence[Layer], inputs: Tensor) -> Tensor:
    """`inputs` is (rows, values) for one network, or (networks, rows, values) for several."""
    for weight, bias, spec in layers:
        if spec.kind == "dense":
            inputs = (torch.baddbmm if inputs.ndim == 3 else torch.addmm)(bias, inputs, weight)
        elif inputs.ndim == 2:
            inputs = _apply_spatial_layer(spec, weight, bias, inputs)
        else:
            per_network = zip(weight, bias, inputs, strict=True)
            outputs = [_apply_spatial_layer(spec, *arguments) for arguments in per_network]
            inputs = torch.stack(outputs) if outputs[1:] else outputs[0][None]
        inputs = _ACTIVATIONS[spec.activation](inputs)
    return inputs


def _apply_spatial_layer(spec: LayerSpec, weight: Tensor, bias: Tensor, rows: Tensor) -> Tensor:
    """Rows are channels-last, which is also the fastest memory layout for these kernels."""
    images = rows.view(-1, *spec.input_shape).movedim(3, 1)
    if spec.kind == "pool":
        images = functional.max_pool2d(images, 2, ceil_mode=True)
    elif spec.kind == "upsample":
        images = functional.interpolate(images, spec.output_shape[:2])
    else:
        kernel = weight.mT.view(-1, KERNEL_SIZE, KERNEL_SIZE, spec.input_shape[2]).movedim(3, 1)
        with use_full_precision(rows.device, "conv"):
            images = functional.conv2d(images, kernel, bias[0], padding=KERNEL_SIZE // 2)
    return images.movedim(1, 3).flatten(1)
