"""The family's preset settings."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from oddsift.models.components.architecture import AutoencoderSpec, RouterSpec
from oddsift.models.crop_autoencoder.architecture import TERM_NAMES, CropArchitecture, EncoderSpec
from oddsift_trainer.config.training_config import (
    Count,
    Size,
    StageConfig,
    TrainingConfig,
    scale_median_size,
)
from oddsift_trainer.families.components.config import FeatureAutoencoderConfig, extract_spec

DefectName = Literal[
    "shift", "split", "overlay", "turn", "bend", "zoom", "clutter",
    "stain", "wear", "graft", "stroke", "glare", "tint",
]  # fmt: skip

# Log odds mean the same in every class, and their variation near saturation is not a defect.
_MIN_TERM_SCALES = {"feature_error": 0.4, "other_class": 1.5, "odd_shape": 0.8, "odd_patch": 0.8}


class EncoderStage(StageConfig, frozen=True, kw_only=True):
    damage: dict[DefectName, Count]
    """The number of synthetic defects of each kind that are added to each batch."""
    max_shift: Annotated[float, Meta(ge=0, le=0.25)]
    """The largest translation that keeps an image normal, as a fraction of each side."""
    any_polarity: bool | None
    """Whether an inverted image is normal. None decides from the training images."""
    any_color: bool | None
    """Whether color is ignored. None decides from the training images."""

    def __post_init__(self) -> None:
        if not self.damage.keys() - {"tint"}:
            raise ValueError("`damage` needs a kind other than `tint`, which gray images lack")
        if self.dropout or self.noise or self.jitter_fraction or self.quantize:
            raise ValueError(
                "the encoder has its own augmentation, and takes no `dropout`, `noise`, `nudged` "
                "or `seven_bits`"
            )
        super().__post_init__()


class EncoderConfig(EncoderSpec, frozen=True, kw_only=True):
    training: EncoderStage


class FamilyConfig(TrainingConfig, frozen=True, kw_only=True):
    known_terms: ClassVar = TERM_NAMES
    max_statistics_rows: ClassVar = 0
    max_held_out_rows: ClassVar = 10_000

    encoder: EncoderConfig
    router: RouterSpec
    autoencoder: FeatureAutoencoderConfig

    def __post_init__(self) -> None:
        if self.autoencoder.training.quantize or self.router.binarize_above is not None:
            raise ValueError("`seven_bits` and `binarise_above` apply to pixels, not to features")
        super().__post_init__()

    @property
    def architecture(self) -> CropArchitecture:
        autoencoder = extract_spec(self.autoencoder, AutoencoderSpec)
        return CropArchitecture(autoencoder, self.router, extract_spec(self.encoder, EncoderSpec))

    @property
    def stages(self) -> dict[str, StageConfig | None]:
        return {"encoder": self.encoder.training, "autoencoder": self.autoencoder.training}

    def with_epochs(self, epochs: int) -> Self:
        encoder, autoencoder = self.encoder, self.autoencoder
        return replace(
            self,
            encoder=replace(encoder, training=encoder.training.with_epochs(epochs)),
            autoencoder=replace(autoencoder, training=autoencoder.training.with_epochs(epochs)),
        )

    def get_min_term_scale(self, term_name: str, center: Any) -> Any:
        return _MIN_TERM_SCALES[term_name]

    def select_image_size(self, sizes: Sequence[Size]) -> Size:
        """Files are read at the encoder's own size, so that they are resized only once."""
        return self.encoder.compute_image_size(scale_median_size(sizes, max_pixels=1 << 30))
