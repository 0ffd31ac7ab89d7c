"""A model's manifest: its input, classes, family, term weights and thresholds."""

from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any

import msgspec
import yaml
from msgspec import Meta

from oddsift.errors import ModelError
from oddsift.schema import format_1
from oddsift.schema.labels import ClassIndices, Label, LabelEncoder, Labels, normalize_labels
from oddsift.schema.model_input import CenterDigit, ImageInput, InputSpec, Values
from oddsift.schema.strict_struct import StrictStruct, compute_digest
from oddsift.utils.yaml_text import parse_yaml

KIND = "oddsift-model"
FORMATS = (1, 2)
MIN_CHECKED_SIDE = 8
"""Smaller images have too few pixels for `FrameChecks`."""
_FORMAT_1_SECTIONS = {"autoencoder", "router", "critic"}

# The bounds also exclude NaN and infinity, with which no image would be flagged.
Threshold = Annotated[float, Meta(ge=1e-6, le=1e30)]
Rate = Annotated[float, Meta(gt=0, lt=1)]
Weight = Annotated[float, Meta(ge=0, le=1000)]
Limit = Annotated[float, Meta(ge=0, le=1e30)]


class TermWeights(StrictStruct, frozen=True):
    """A normalized term counts as `weight * term + error * error_term - handicap`."""

    weight: Weight
    error: Weight = 0.0
    handicap: Weight = 0.0


class Calibration(StrictStruct, frozen=True):
    """The requested calibration settings, which a later calibration keeps unless overridden."""

    asked_rate: Rate | None
    """None is the default false positive rate, or the lowest that the sample size supports."""
    class_rates: dict[Label, Rate]
    trust_data: bool | None
    """Whether a cluster of extreme scores counts as normal. None decides from the data."""


class Thresholds(StrictStruct, frozen=True):
    labelled: Threshold
    routed: Threshold


class FrameChecks(StrictStruct, frozen=True):
    """A frame with a statistic below its limit is a camera fault: see `runtime.frame_checks`."""

    min_brightness: Limit
    min_contrast: Limit
    min_sharpness: Limit
    min_smoothness: Limit
    min_structure: Limit
    min_deviation: Limit = 0.0
    """A frame is checked only if its score, before division by the threshold, is at least this."""


class Manifest(StrictStruct, frozen=True, dict=True):
    kind: str
    format: int
    classes: Annotated[tuple[Label, ...], Meta(min_length=1)]
    input: InputSpec
    false_alarm_rate: Rate
    thresholds: dict[Label, Thresholds]
    calibration: Calibration
    terms: Annotated[dict[str, TermWeights], Meta(min_length=1)]
    family: str
    network: dict[str, Any]
    """The architecture. The family validates it, so a client needs no family's code."""
    training: dict[str, Any]
    weights_sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    frame_checks: FrameChecks | None = None

    def __post_init__(self) -> None:
        if len({type(label) for label in self.classes}) > 1:
            raise ValueError("`classes` must be all integers or all strings")
        if len(self.thresholds) != len(self.classes) or set(self.thresholds) != set(self.classes):
            raise ValueError("`thresholds` must have exactly one entry for each of `classes`")
        is_image = isinstance(self.input, ImageInput)
        if self.frame_checks and not (is_image and min(self.input.shape[:2]) >= MIN_CHECKED_SIDE):
            raise ValueError(
                f"`frame_checks` needs images of at least {MIN_CHECKED_SIDE} pixels a side, and "
                f"`input` is {self.input}"
            )

    @cached_property
    def version(self) -> str:
        """A hash of the stored values, including the weights' checksum, but not the formatting."""
        return compute_digest(self.to_document())

    @cached_property
    def label_encoder(self) -> LabelEncoder:
        return LabelEncoder(self.classes)

    def get_false_alarm_rate(self, label: Label) -> float:
        return self.calibration.class_rates.get(label, self.false_alarm_rate)

    def validate_batch(self, images: Any, labels: Labels) -> tuple[Values, ClassIndices]:
        """Return a caller's `images` as flat rows, and `labels` as class indices."""
        rows = self.input.flatten_rows(self.input.validate_values(images))
        return rows, self.label_encoder.encode_labels(normalize_labels(labels), len(rows))

    def can_replace(self, other: "Manifest") -> bool:
        """Return whether this model accepts every job that `other` accepts."""
        has_classes = {*map(str, self.classes)} >= {*map(str, other.classes)}
        return has_classes and self.input.fingerprint == other.input.fingerprint

    def to_document(self) -> dict[str, Any]:
        document: dict[str, Any] = msgspec.to_builtins(self)
        return format_1.encode_manifest(document) if self.format == 1 else document

    def to_yaml(self) -> bytes:
        document = self.to_document()
        # PyYAML reads unescaped Unicode line breaks back as spaces.
        is_printable = msgspec.json.encode(document).decode().isprintable()
        return yaml.safe_dump(
            document, sort_keys=False, default_flow_style=None, allow_unicode=is_printable
        ).encode()

    @classmethod
    def from_document(cls, document: dict[str, Any]) -> "Manifest":
        if document.get("format") not in FORMATS:
            raise ModelError(
                f"the manifest has format {document.get('format')!r}, and this release reads "
                f"formats up to {FORMATS[-1]}: upgrade oddsift"
            )
        try:
            if document["format"] == 1:
                document = format_1.decode_manifest(document)
            # Not strict, because YAML reads a hand-typed 1e3 as a string.
            return msgspec.convert(document, cls, strict=False)
        except msgspec.ValidationError as error:
            raise ModelError(f"the manifest is invalid: {error}") from error

    @classmethod
    def from_yaml(cls, text: bytes) -> "Manifest":
        return cls.from_document(parse_document(text))


def select_format(
    family: str,
    network: Iterable[str] = (),
    frame_checks: FrameChecks | None = None,
    input_spec: InputSpec | None = None,
) -> int:
    """Return the oldest format that can store the model, which the most releases can read."""
    preparation = input_spec.preparation if isinstance(input_spec, ImageInput) else None
    if frame_checks or (isinstance(preparation, CenterDigit) and preparation.keeps_defects):
        return 2
    is_format_1 = family in format_1.SCALING_BY_FAMILY and _FORMAT_1_SECTIONS.issuperset(network)
    return 1 if is_format_1 else 2


def parse_document(text: bytes) -> dict[str, Any]:
    """Parse an oddsift manifest of any format, without validating its fields."""
    try:
        document = parse_yaml(text)
    except ValueError as error:
        raise ModelError(f"the manifest can't be read: {error}") from error
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise ModelError(f"the manifest is not oddsift's: it lacks `kind: {KIND}`")
    return document
