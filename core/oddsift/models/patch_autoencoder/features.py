"""Converts images to a feature vector for each patch, at two resolutions."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from oddsift.models.patch_autoencoder.backbone import Backbone

ROUTER_GRID_SIDE = 3
CRITIC_COUNT = 2

_VARIANCE_EPSILON = 1e-6


class PatchFeatures(NamedTuple):
    """Each is (images, patch rows, patch columns, features), from all three stages."""

    fine: Tensor
    """The critics' inputs, concatenated: the features, and the features relative to their image.

    The first kind shows what no normal image has, and the second what stands out in this one.
    """
    coarse: Tensor
    """The autoencoders' input. Each stage has unit length, so the error ignores local contrast."""

    def pool_router_input(self) -> Tensor:
        """Return (images, values): the mean of each cell of a coarse grid over the image."""
        cells = functional.adaptive_avg_pool2d(self.coarse.movedim(3, 1), ROUTER_GRID_SIDE)
        return cells.flatten(1)


def extract_features(backbone: Backbone, images: Tensor) -> PatchFeatures:
    """`images` is (images, height, width, 1 or 3 channels), in 0..1."""
    first, second, third = backbone.compute_stages(images)
    first = _downsample_stage(first)
    fine = [first, second, functional.interpolate(third, second.shape[2:], mode="bilinear")]
    fine += [_standardize_within_images(stage) for stage in fine]
    coarse = [
        functional.normalize(stage, dim=1).mul_(math.sqrt(stage.shape[1]))
        for stage in (_downsample_stage(first), _downsample_stage(second), third)
    ]
    return PatchFeatures(
        *(torch.cat([stage.movedim(1, 3) for stage in stages], 3) for stages in (fine, coarse))
    )


def _standardize_within_images(stage: Tensor) -> Tensor:
    centered = stage - stage.mean((2, 3), keepdim=True)
    variance = centered.square().mean((1, 2, 3), keepdim=True)
    return centered.mul_(variance.add_(_VARIANCE_EPSILON).rsqrt_())


def _downsample_stage(stage: Tensor) -> Tensor:
    return functional.avg_pool2d(stage, 3, stride=2, padding=1, count_include_pad=False)
