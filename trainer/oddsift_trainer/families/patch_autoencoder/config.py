"""The family's preset settings."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Annotated, Any, ClassVar, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from oddsift.models.components.architecture import AutoencoderSpec, RouterSpec
from oddsift.models.patch_autoencoder.architecture import (
    MAX_UPSCALING,
    TERM_NAMES,
    CriticSpec,
    PatchArchitecture,
    PixelCount,
)
from oddsift_trainer.config.training_config import (
    Count,
    NonNegative,
    Size,
    StageConfig,
    TrainingConfig,
)
from oddsift_trainer.families.components.config import FeatureAutoencoderConfig, extract_spec

FillName = Literal["paint", "shade", "tint", "graft", "slip", "grain", "detail"]

_MAX_ASPECT_RATIO = 64


class CriticStage(StageConfig, frozen=True, kw_only=True):
    damaged_images: Count
    """The number of training images that get synthetic defects."""
    damage: Annotated[dict[FillName, Count], Meta(min_length=1)]
    """The relative frequency of each kind of synthetic defect."""
    min_energy: NonNegative
    """A defect counts if its pixels' squared changes, relative to the contrast, sum to this."""


class CriticConfig(CriticSpec, frozen=True, kw_only=True):
    training: CriticStage


class RouterConfig(RouterSpec, frozen=True, kw_only=True):
    training: StageConfig


class FamilyConfig(TrainingConfig, frozen=True, kw_only=True):
    known_terms: ClassVar = TERM_NAMES
    max_statistics_rows: ClassVar = 0
    max_held_out_rows: ClassVar = 2000
    max_synthetic_defects: ClassVar = 48

    backbone: str
    pixels: PixelCount
    max_images: Count
    """The number of normal images that patches are sampled from, at the area `pixels`."""
    autoencoder: FeatureAutoencoderConfig
    router: RouterConfig
    critic: CriticConfig

    @property
    def architecture(self) -> PatchArchitecture:
        return PatchArchitecture(
            extract_spec(self.autoencoder, AutoencoderSpec),
            extract_spec(self.router, RouterSpec),
            extract_spec(self.critic, CriticSpec),
            self.pixels,
        )

    @property
    def stages(self) -> dict[str, StageConfig | None]:
        names = ("autoencoder", "router", "critic")
        return {name: getattr(self, name).training for name in names}

    def with_epochs(self, epochs: int) -> Self:
        parts = {name: getattr(self, name) for name in self.stages}
        changes = {
            name: replace(part, training=part.training.with_epochs(epochs))
            for name, part in parts.items()
        }
        return replace(self, **changes)

    def with_backbone(self, source: str) -> Self:
        return replace(self, backbone=source)

    def select_image_size(self, sizes: Sequence[Size]) -> Size:
        """The mean of each side suits a mix of wide and tall files better than the median does."""
        height, width = (round(fmean(sides)) for sides in zip(*sizes, strict=True))
        if MAX_UPSCALING**2 * height * width < self.pixels:
            return height, width
        ratio = min(max(height / width, 1 / _MAX_ASPECT_RATIO), _MAX_ASPECT_RATIO)
        height, width = (round(math.sqrt(self.pixels * factor)) for factor in (ratio, 1 / ratio))
        return self.architecture.compute_image_size((height, width))

    def export_settings(self) -> dict[str, Any]:
        return super().export_settings() | {"backbone": self.backbone}
