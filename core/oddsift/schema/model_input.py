"""A model's input specification: images of one shape, or rows of named measurements."""

import math
from functools import cached_property
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace
from numpy.typing import NDArray

from oddsift.errors import format_names
from oddsift.schema.images import (
    Background,
    Shape,
    flatten_images,
    normalize_polarity,
    validate_pixels,
)
from oddsift.schema.measurements import normalize_name, reshape_measurements, validate_measurements
from oddsift.schema.strict_struct import StrictStruct, Width, compute_digest

Values = NDArray[Any]
"""Pixels, or measurements as float64."""


class Resize(StrictStruct, frozen=True, tag_field="method", tag="resize"):
    """An image file is resized to the model's shape, without keeping its aspect ratio."""


class CenterDigit(StrictStruct, frozen=True, tag_field="method", tag="digit"):
    """An image file's foreground is scaled to `box` pixels and centered, as in MNIST."""

    box: Width
    keeps_defects: bool = False
    """Whether a blot or speckle prevents scaling to `box`, and a page without strokes keeps its
    noise or blur. A normal character is prepared the same either way."""


Preparation = Resize | CenterDigit


class ImageInput(StrictStruct, frozen=True, dict=True, tag_field="kind", tag="images"):
    shape: Annotated[tuple[Width, ...], Meta(min_length=2, max_length=3)]
    background: Background
    preparation: Preparation

    def __post_init__(self) -> None:
        if self.shape[2:] not in ((), (3,)):
            raise ValueError("`shape` must be height and width, with 3 after them for color")
        if isinstance(self.preparation, CenterDigit) and self.preparation.box > min(self.shape):
            raise ValueError(
                "the preparation `digit` needs grayscale images of at least `box` pixels"
            )

    @cached_property
    def value_count(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def fingerprint(self) -> str:
        """Jobs carry this hash, so that one prepared for another input is rejected."""
        if isinstance(self.preparation, CenterDigit):
            # `keeps_defects` is omitted, so that a retrained model accepts its predecessor's jobs.
            return compute_digest(replace(self, preparation=CenterDigit(self.preparation.box)))
        return compute_digest(self)

    def validate_values(self, images: Any) -> Values:
        return validate_pixels(images)

    def flatten_rows(self, values: Values) -> Values:
        return flatten_images(values, self.shape)

    def normalize_polarity(self, rows: Values) -> Values:
        return normalize_polarity(rows, self.background)

    def __str__(self) -> str:
        return (
            f"images of shape {self.shape} on a {self.background} background, prepared by "
            f"`{self.preparation.__struct_config__.tag}`"
        )


class TableInput(StrictStruct, frozen=True, dict=True, tag_field="kind", tag="table"):
    columns: Annotated[tuple[str, ...], Meta(min_length=1)]
    label_column: str | None = None
    """The CSV column that has the labels."""

    def __post_init__(self) -> None:
        if len({*map(normalize_name, self.columns)}) < len(self.columns):
            raise ValueError("`columns` must differ by more than letter case and spacing")

    @property
    def shape(self) -> Shape:
        return (self.value_count,)

    @property
    def value_count(self) -> int:
        return len(self.columns)

    @cached_property
    def fingerprint(self) -> str:
        return compute_digest([*map(normalize_name, self.columns)])

    def validate_values(self, table: Any) -> Values:
        return validate_measurements(table, self.columns)

    def flatten_rows(self, values: Values) -> Values:
        return reshape_measurements(values, self.columns)

    def normalize_polarity(self, rows: Values) -> Values:
        return rows

    def __str__(self) -> str:
        return f"rows of {self.value_count} measurements ({format_names(self.columns)})"


InputSpec = ImageInput | TableInput
