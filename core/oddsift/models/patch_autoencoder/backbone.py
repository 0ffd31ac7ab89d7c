"""The first three stages of a ResNet, whose depth and widths follow from its tensors."""

from collections.abc import Iterator, Mapping
from itertools import count, takewhile
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from oddsift.errors import ModelError
from oddsift.models.components.precision import use_full_precision

STAGE_STRIDES = (4, 8, 16)

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _Convolution(NamedTuple):
    weight: Tensor
    bias: Tensor
    stride: int

    def __call__(self, images: Tensor) -> Tensor:
        return functional.conv2d(images, *self, padding=self.weight.shape[-1] // 2)


class _Block(NamedTuple):
    convolutions: list[_Convolution]
    shortcut: _Convolution | None

    def __call__(self, inputs: Tensor) -> Tensor:
        *hidden, last = self.convolutions
        values = inputs
        for convolution in hidden:
            values = convolution(values).relu_()
        return last(values).add_(self.shortcut(inputs) if self.shortcut else inputs).relu_()


class Backbone:
    """The tensors have torchvision's names, with batch normalization merged into convolutions."""

    def __init__(self, tensors: Mapping[str, Tensor], device: torch.device) -> None:
        self.tensors, self._device = tensors, device
        self._mean, self._std = (
            torch.tensor(values, device=device) for values in (_IMAGENET_MEAN, _IMAGENET_STD)
        )
        try:
            self._stem = self._load_convolution("conv1", stride=2)
            self._stages = [[*self._load_blocks(stage)] for stage in (1, 2, 3)]
            side = 2 * STAGE_STRIDES[-1]
            outputs = self.compute_stages(torch.zeros(1, side, side, 3, device=device))
        except (KeyError, IndexError, RuntimeError, ValueError) as error:
            raise ModelError(f"the backbone's tensors don't form a ResNet: {error!r}") from error
        if tuple(side // output.shape[2] for output in outputs) != STAGE_STRIDES:
            raise ModelError(f"the backbone's stages need the strides {STAGE_STRIDES}")
        if not outputs[-1].isfinite().all():
            raise ModelError("the backbone computes NaN or infinity")
        self.feature_count = sum(output.shape[1] for output in outputs)

    def compute_stages(self, images: Tensor) -> list[Tensor]:
        """Return each stage's (images, channels, height, width), for channels-last 0..1 floats."""
        values, outputs = ((images - self._mean) / self._std).movedim(3, 1), []
        with use_full_precision(self._device, "conv"):
            values = functional.max_pool2d(self._stem(values), 3, stride=2, padding=1).relu_()
            for blocks in self._stages:
                for block in blocks:
                    values = block(values)
                outputs.append(values)
        return outputs

    def _load_blocks(self, stage: int) -> Iterator[_Block]:
        for index, block in enumerate(self._list_names(f"layer{stage}.{{}}", 0, ".conv1.weight")):
            stride = 2 if stage > 1 and index == 0 else 1
            names = self._list_names(f"{block}.conv{{}}", 1, ".weight")
            # A basic block strides in its first convolution, a bottleneck in its middle one.
            convolutions = [
                self._load_convolution(name, stride if name == names[-2] else 1) for name in names
            ]
            has_shortcut = f"{block}.shortcut.weight" in self.tensors
            shortcut = self._load_convolution(f"{block}.shortcut", stride) if has_shortcut else None
            yield _Block(convolutions, shortcut)

    def _list_names(self, template: str, first_index: int, suffix: str) -> list[str]:
        names = map(template.format, count(first_index))
        return [*takewhile(lambda name: name + suffix in self.tensors, names)]

    def _load_convolution(self, name: str, stride: int) -> _Convolution:
        weight = self.tensors[f"{name}.weight"].to(self._device, memory_format=torch.channels_last)
        return _Convolution(weight, self.tensors[f"{name}.bias"].to(self._device), stride)
