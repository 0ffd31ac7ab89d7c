"""The family's `network` section and its term names."""

import math
from typing import Annotated

from msgspec import Meta

from oddsift.models.components.architecture import Layers, RoutedArchitecture
from oddsift.schema.images import Shape
from oddsift.schema.strict_struct import StrictStruct

# `error` equals `feature_error`. It is the name under which a term can be added to the others.
TERM_NAMES = ("odd_patch", "feature_error", "error", "other_class")
FINE_STRIDE, COARSE_STRIDE = 8, 16
MAX_UPSCALING = 2
"""Upscaling makes a defect of a few pixels fill a patch. Beyond this factor it only costs time."""
_MIN_UPSCALING = 1.1  # Image files have the right size already, apart from rounding.

PixelCount = Annotated[int, Meta(ge=32 * 32, le=1 << 21)]


class CriticSpec(StrictStruct, frozen=True, kw_only=True):
    layers: Layers


class PatchArchitecture(RoutedArchitecture, frozen=True):
    critic: CriticSpec
    pixels: PixelCount
    """A smaller input is upscaled towards this area. A larger one keeps its resolution."""

    def __post_init__(self) -> None:
        if self.router.binarize_above is not None:
            raise ValueError("`binarise_above` applies to pixels, and this router reads features")

    @property
    def term_names(self) -> tuple[str, ...]:
        return TERM_NAMES

    def compute_image_size(self, shape: Shape) -> tuple[int, int]:
        """Return the height and width at which the backbone reads an input of `shape`."""
        factor = min(math.sqrt(self.pixels / (shape[0] * shape[1])), MAX_UPSCALING)
        factor = factor if factor > _MIN_UPSCALING else 1
        height, width = (max(round(side * factor / COARSE_STRIDE), 2) for side in shape[:2])
        return height * COARSE_STRIDE, width * COARSE_STRIDE
