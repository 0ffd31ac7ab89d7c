"""The family's `network` section and its term names."""

import math
from typing import Annotated

from msgspec import Meta

from oddsift.models.components.architecture import RoutedArchitecture
from oddsift.schema.images import Shape
from oddsift.schema.strict_struct import StrictStruct

TERM_NAMES = ("feature_error", "other_class", "odd_shape", "odd_patch")
ENCODER_STRIDE = 8

_ChannelCount = Annotated[int, Meta(ge=1, le=512)]
_MAX_ASPECT_RATIO = 16


class EncoderSpec(StrictStruct, frozen=True, kw_only=True):
    pixels: Annotated[int, Meta(ge=64, le=128 * 128)]
    """Every input is resized to about this area, so the cost of a row is independent of it."""
    channels: tuple[_ChannelCount, _ChannelCount, _ChannelCount]
    """The widths of the three stages, each of which halves the resolution."""
    features: Annotated[int, Meta(ge=1, le=4096)]

    def compute_image_size(self, shape: Shape) -> tuple[int, int]:
        """Return the height and width that an input of `shape` is resized to."""
        ratio = min(max(shape[0] / shape[1], 1 / _MAX_ASPECT_RATIO), _MAX_ASPECT_RATIO)
        height, width = (
            ENCODER_STRIDE * max(round(math.sqrt(self.pixels * factor) / ENCODER_STRIDE), 1)
            for factor in (ratio, 1 / ratio)
        )
        return height, width


class CropArchitecture(RoutedArchitecture, frozen=True):
    encoder: EncoderSpec

    @property
    def term_names(self) -> tuple[str, ...]:
        return TERM_NAMES
