"""The settings that every model family has. docs/presets.md describes them."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from oddsift.errors import InputError
from oddsift.schema.manifest import TermWeights
from oddsift.schema.model_input import InputSpec
from oddsift.schema.strict_struct import StrictStruct

OptimizerName = Literal["adamw", "adagrad", "adadelta", "rmsprop", "sgd", "nesterov"]

Size = tuple[int, int]
"""Height and width."""

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
NonNegative = Annotated[float, Meta(ge=0, le=1e30)]
_Fraction = Annotated[float, Meta(ge=0, lt=1)]


class StageConfig(StrictStruct, frozen=True, kw_only=True, omit_defaults=False):
    optimizer: OptimizerName = field(default="adamw", name="optimiser")
    learning_rate: Annotated[float, Meta(gt=0, le=1e30)] = 0.005
    schedule: Literal["one_cycle", "constant"] = "one_cycle"
    momentum: _Fraction = 0.9
    early_momentum: _Fraction | None = None
    weight_decay: NonNegative = 0
    initializer: Literal["fan_in", "xavier"] = field(default="fan_in", name="initial")
    batch_size: Count = field(default=128, name="batch")
    epochs: Count = 15
    min_steps: Annotated[int, Meta(ge=0, le=1_000_000)] = 300
    max_epoch_rows: Annotated[int, Meta(ge=1)] | None = field(default=100_000, name="longest_epoch")
    dropout: _Fraction = 0
    noise: NonNegative = 0
    jitter_fraction: _Fraction = field(default=0, name="nudged")
    quantize: bool = field(default=False, name="seven_bits")

    def __post_init__(self) -> None:
        if self.optimizer == "nesterov" and 0 in (self.momentum, self.early_momentum):
            raise ValueError("`nesterov` needs a momentum above 0")

    def with_epochs(self, epochs: int) -> Self:
        return replace(self, epochs=epochs, min_steps=0, max_epoch_rows=None)


class ScoutConfig(StrictStruct, frozen=True, omit_defaults=False):
    """A short first training run that finds contamination in the training split."""

    step_fraction: Annotated[float, Meta(gt=0, le=1)] = field(name="length")
    trim_fraction: Annotated[float, Meta(ge=0, le=0.5)] = field(name="ignored")
    tail_probability: Annotated[float, Meta(gt=0, le=0.5)] = field(name="normal_left_out")
    final_trim_fraction: Annotated[float, Meta(ge=0, le=0.5)] = field(name="ignored_afterwards")
    preset: str | None = None
    """Another preset to train for this, if the main one is too slow or too weak."""


class TrainingConfig(StrictStruct, frozen=True, kw_only=True):
    """Each family subclasses this, and adds its architecture and its stages."""

    known_terms: ClassVar[tuple[str, ...]]
    accepts_tables: ClassVar[bool] = False
    max_image_pixels: ClassVar[int]
    """The limit of the default `select_image_size`."""
    max_statistics_rows: ClassVar[int | None] = None
    """Term statistics use this many training rows at most. With 0 they use only held-out rows."""
    max_held_out_rows: ClassVar[int | None] = None
    """This bounds the time that calibration takes. The other rows are trained on."""
    outlier_training_fraction: ClassVar[float] = 0.5
    """The share of the user's known defects that `Dataset.outlier_rows` gets."""
    infers_digit_preparation: ClassVar[bool] = False
    """Whether data that is centered like MNIST's selects the preparation `digit`."""
    max_synthetic_defects: ClassVar[int] = 500
    """The number of synthetic defects that are scored for the verdict on the model."""

    family: str
    terms: dict[str, TermWeights] = field(default_factory=dict)
    held_out: Annotated[float, Meta(gt=0, lt=1)]
    scout: ScoutConfig | None
    frame_checks: bool = True
    """Whether an image model also checks for camera faults."""
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    first_images: Annotated[int, Meta(ge=1)] | None = None

    def __post_init__(self) -> None:
        if not set(self.term_weights) - {"other_class"}:
            raise ValueError(f"`terms` needs one that this model has: {', '.join(self.term_names)}")

    @property
    def architecture(self) -> Struct:
        """The manifest's `network` section."""
        raise NotImplementedError

    @property
    def term_names(self) -> tuple[str, ...]:
        return self.known_terms

    @property
    def stages(self) -> dict[str, StageConfig | None]:
        return {}

    @property
    def accepts_unlabeled_rows(self) -> bool:
        return False

    @property
    def term_weights(self) -> dict[str, TermWeights]:
        """`terms`, without those that this architecture doesn't compute."""
        return {name: weights for name, weights in self.terms.items() if name in self.term_names}

    def with_epochs(self, epochs: int) -> Self:
        """Return a copy that runs exactly `epochs` in every stage, whatever the data set's size."""
        raise NotImplementedError

    def adapt_to_input(self, input_spec: InputSpec) -> Self:
        """Return a copy without the settings that don't apply to `input_spec`."""
        return self

    def with_backbone(self, source: str) -> Self:
        """Return a copy that uses the pretrained network with this hub name or directory."""
        raise InputError(
            f"--backbone applies only to the preset photo, not to the family {self.family}"
        )

    def select_image_size(self, sizes: Sequence[Size]) -> Size:
        """Return the size that image files are resized to, from the sizes of a sample of them."""
        return scale_median_size(sizes, max_pixels=self.max_image_pixels)

    def without_term(self, term_name: str) -> Self:
        terms = {name: weights for name, weights in self.terms.items() if name != term_name}
        return replace(self, terms=terms)

    def get_min_term_scale(self, term_name: str, center: Any) -> Any:
        """A term that barely varies in training must not turn a 1% change into an outlier."""
        return 0.02

    def export_settings(self) -> dict[str, Any]:
        """Return the settings for the manifest's `training` section."""
        names = ("seed", "held_out", "first_images", "scout")
        settings = {name: getattr(self, name) for name in names} | self.stages
        return {name: value for name, value in settings.items() if value is not None}


def scale_median_size(
    sizes: Sequence[Size], *, max_pixels: int, min_pixels: int = 1, multiple: int = 1
) -> Size:
    """Return the median aspect ratio at the median area, which is clipped to the pixel limits.

    Each side is rounded to a multiple of `multiple`.
    """
    height, width = sorted(sizes, key=lambda size: size[0] / size[1])[len(sizes) // 2]
    area = max(min(sorted(map(math.prod, sizes))[len(sizes) // 2], max_pixels), min_pixels)
    scale = math.sqrt(area / (height * width)) / multiple
    return max(round(height * scale), 1) * multiple, max(round(width * scale), 1) * multiple
