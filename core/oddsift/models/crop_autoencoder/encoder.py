"""The convolutional encoder, and the conversion of rows to its input."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from oddsift.models.components.precision import use_full_precision
from oddsift.models.crop_autoencoder.architecture import ENCODER_STRIDE, EncoderSpec

# Stored thresholds depend on these constants.
_MIN_CONTRAST = 0.01
"""Added to the local contrast, so that sensor noise isn't amplified to full contrast."""
_GLOBAL_WEIGHT = 0.25
"""The whole image's share in the local contrast, which keeps a plain background flat."""
_BLUR_FRACTION = 0.13
_CHROMA_GAIN = 4


class EncoderOutput(NamedTuple):
    features: Tensor  # (images, features)
    position_logits: Tensor
    """(images, 2, height / 4, width / 4): the log odds of any defect, and of a local defect."""


class _Convolution(nn.Conv2d):
    def reset_parameters(self) -> None:
        """Skip the default initialization, which would advance torch's global generator."""


class _Dense(nn.Linear):
    def reset_parameters(self) -> None:
        """Skip the default initialization, as `_Convolution` does."""


class Encoder(nn.Module):
    """Five convolutions and a dense layer. Its parameters start uninitialized."""

    any_polarity: Tensor
    """(1,): if not 0, the first activation is the absolute value, which ignores an edge's sign."""

    def __init__(self, spec: EncoderSpec, size: tuple[int, int], channel_count: int) -> None:
        super().__init__()
        first, second, third = spec.channels
        self.layers = nn.ModuleList(
            [
                _Convolution(channel_count, first, 5, stride=2, padding=2),
                _Convolution(first, second, 3, stride=2, padding=1),
                _Convolution(second, second, 3, padding=1),
                _Convolution(second, third, 3, stride=2, padding=1),
                _Convolution(third, third, 3, padding=1),
                _Dense(third * math.prod(size) // ENCODER_STRIDE**2, spec.features),
            ]
        )
        self.fine_head, self.coarse_head = _Dense(second, 2), _Dense(third, 2)
        self.register_buffer("any_polarity", torch.empty(1))

    def forward(self, images: Tensor) -> EncoderOutput:
        """`images` is (images, height, width, channels), in 0..1."""
        first, *convolutions, dense = self.layers
        activations = []
        with use_full_precision(images.device, "conv"):
            values = first(_normalize_images(images).movedim(3, 1))
            values = values.abs() if self.any_polarity else values.relu_()
            for convolution in convolutions:
                values = convolution(values).relu_()
                activations.append(values.movedim(1, 3))
        fine = self.fine_head(activations[1]).movedim(3, 1)
        coarse = self.coarse_head(activations[3]).movedim(3, 1)
        coarse = functional.interpolate(coarse, fine.shape[2:], mode="bilinear")
        return EncoderOutput(dense(activations[3].flatten(1)).relu_(), fine + coarse)


def compute_luminance(images: Tensor) -> Tensor:
    """Return the mean of the last axis, which is kept. `mean` is far slower over so short a one."""
    if images.shape[3] == 1:
        return images
    red, green, blue = images.chunk(3, 3)
    return (red + green).add_(blue).div_(3)


def compute_chroma(images: Tensor) -> Tensor:
    """Return the red-green and blue-yellow opponent channels of color `images`."""
    red, green, blue = images.unbind(3)
    return torch.stack([red - green, blue - (red + green) / 2], 3)


def remove_shading(luminance: Tensor) -> Tensor:
    """Subtract the local mean from `luminance`, of shape (images, height, width)."""
    return luminance - _blur_planes(luminance)


def _blur_planes(planes: Tensor) -> Tensor:
    """Apply a wide Gaussian filter, as two matrix products."""
    sigma, filters = _BLUR_FRACTION * math.sqrt(math.prod(planes.shape[1:])), []
    for side in planes.shape[1:]:
        positions = torch.arange(side, dtype=planes.dtype, device=planes.device) / sigma
        # Without the clamp, distant weights would be denormal numbers, which are slow.
        filters.append(((positions[:, None] - positions).square().clamp_(max=40) / -2).softmax(1))
    return filters[0] @ planes @ filters[1].T


def _normalize_images(images: Tensor) -> Tensor:
    """Return each image's contrast-normalized luminance, followed by its chroma if it has color.

    The mean brightness remains as a small offset, since classes may differ in nothing else.
    """
    luminance = compute_luminance(images)[..., 0]
    detail = remove_shading(luminance)
    energy = detail.square()
    contrast = _blur_planes(energy).lerp_(energy.mean((1, 2), keepdim=True), _GLOBAL_WEIGHT).sqrt_()
    offset = luminance.mean((1, 2), keepdim=True) - 0.5
    normalized = detail.div_(contrast + _MIN_CONTRAST).add_(offset)[..., None]
    if images.shape[3] == 1:
        return normalized
    return torch.cat([normalized, compute_chroma(images).mul_(_CHROMA_GAIN)], 3)
