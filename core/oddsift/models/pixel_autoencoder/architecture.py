"""The family's `network` section and its term names."""

from typing import Annotated

from msgspec import Meta

from oddsift.models.components.architecture import Layers, RoutedArchitecture
from oddsift.schema.strict_struct import StrictStruct, Width

PIXEL_TERMS = ("error", "error_for_ink", "confident_error", "little_ink", "weak_ink")
CRITIC_TERMS = ("odd_shape", "odd_patch")
# Not `weak_ink`: with it, the critic would learn to detect resampling instead of wrong shapes.
CRITIC_INPUT_TERMS = slice(*map(PIXEL_TERMS.index, ("error_for_ink", "weak_ink")))


class CriticSpec(StrictStruct, frozen=True, kw_only=True):
    features: Annotated[Layers, Meta(min_length=1)] | None
    """The layers that read the image. None shares the router's."""
    error_features: Width
    layers: Layers


class CenteringSpec(StrictStruct, frozen=True, kw_only=True):
    max_shift: Width
    """An image this many pixels or fewer from the center is centered before it is scored."""
    shift_penalty: Annotated[float, Meta(ge=0, le=1000)]
    """Added to such an image's `odd_shape` logit: rotation and mirroring also cause an offset."""


class PixelArchitecture(RoutedArchitecture, frozen=True):
    critic: CriticSpec | None = None
    centering: CenteringSpec | None = None

    @property
    def term_names(self) -> tuple[str, ...]:
        return (*PIXEL_TERMS, "other_class", *(CRITIC_TERMS if self.critic else ()))
