"""Layer specifications, as presets and manifests write them. Nothing here imports torch."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, cast, get_args

from msgspec import Meta, field

from oddsift.schema.images import Shape
from oddsift.schema.strict_struct import StrictStruct

Activation = Literal["none", "relu", "leaky_relu", "swish", "sigmoid", "tanh"]
LayerKind = Literal["dense", "conv", "pool", "upsample"]

KERNEL_SIZE = 3
Layers = Annotated[tuple[int | str, ...], Meta(max_length=64)]
"""Each entry is like `12`, `64 relu`, `conv 32 relu`, `pool` or `upsample`."""

_ACTIVATIONS = get_args(Activation)
_MAX_WIDTH = 1 << 16
_LAYER = re.compile(rf"(pool|upsample)|(conv +)?(\d{{1,9}})(?: +({'|'.join(_ACTIVATIONS)}))?")


class LayerSpec(NamedTuple):
    """A shape is (values,) or (height, width, channels)."""

    kind: LayerKind
    input_shape: Shape
    output_shape: Shape
    activation: Activation = "none"

    @property
    def weight_shape(self) -> tuple[int, int]:
        """(outputs, inputs per output), or (0, 0) for a layer without weights."""
        if self.kind == "conv":
            return self.output_shape[2], KERNEL_SIZE**2 * self.input_shape[2]
        if self.kind == "dense":
            return self.output_shape[0], math.prod(self.input_shape)
        return 0, 0


class AutoencoderSpec(StrictStruct, frozen=True, kw_only=True):
    shared: bool = False
    """One autoencoder for all classes, instead of one per class."""
    layers: Annotated[Layers, Meta(min_length=1)]
    output: Activation

    def build_layers(self, shape: Shape) -> list[LayerSpec]:
        """Append the output layer, which is convolutional if the last hidden layer is."""
        hidden = parse_layers(self.layers, shape)
        hidden_shape, input_shape = hidden[-1].output_shape, hidden[0].input_shape
        if len(hidden_shape) == 1:
            return [*hidden, LayerSpec("dense", hidden_shape, (math.prod(shape),), self.output)]
        if hidden_shape[:2] != input_shape[:2]:
            raise ValueError("the autoencoder needs an `upsample` for each `pool`")
        return [*hidden, LayerSpec("conv", hidden_shape, input_shape, self.output)]


class RouterSpec(StrictStruct, frozen=True, kw_only=True):
    layers: Annotated[Layers, Meta(min_length=1)]
    binarize_above: Annotated[int, Meta(ge=0, le=254)] | None = field(
        default=None, name="binarise_above"
    )


class RoutedArchitecture(StrictStruct, frozen=True):
    autoencoder: AutoencoderSpec
    router: RouterSpec


def parse_layers(layers: Sequence[int | str], shape: Shape) -> list[LayerSpec]:
    shape = (*shape, 1) if len(shape) == 2 else shape
    specs: list[LayerSpec] = []
    unpooled_shapes: list[Shape] = []
    for layer in layers:
        kind, width, activation = _parse_layer(layer)
        if kind != "dense" and len(shape) == 1:
            raise ValueError(f"`{layer}` needs an image, and no dense layer before it")
        if kind == "upsample" and not unpooled_shapes:
            raise ValueError("`upsample` needs a matching `pool` before it")
        output_shape: Shape = (width,) if kind == "dense" else (*shape[:2], width)
        if kind == "pool":
            unpooled_shapes.append(shape[:2])
            output_shape = (math.ceil(shape[0] / 2), math.ceil(shape[1] / 2), shape[2])
        elif kind == "upsample":
            output_shape = (*unpooled_shapes.pop(), shape[2])
        specs.append(LayerSpec(kind, shape, output_shape, activation))
        shape = output_shape
    return specs


def _parse_layer(layer: int | str) -> tuple[LayerKind, int, Activation]:
    match = _LAYER.fullmatch(str(layer).strip().lower())
    if not match or not (match[1] or 1 <= int(match[3]) <= _MAX_WIDTH):
        raise ValueError(
            f"the layer {layer!r} is not like `64 relu`, `conv 32 relu`, `pool` or `upsample`, "
            f"with a width up to {_MAX_WIDTH:,} and one of {', '.join(_ACTIVATIONS)}"
        )
    kind = match[1] or ("conv" if match[2] else "dense")
    return cast(LayerKind, kind), int(match[3] or 0), cast(Activation, match[4] or "none")
