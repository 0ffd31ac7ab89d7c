"""Chooses the preset that suits the training data, unless the user names one."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oddsift import defaults
from oddsift.schema.images import Pixels, convert_to_floats
from oddsift.schema.labels import Label
from oddsift_trainer.config.preset_loader import load_training_config, merge_config
from oddsift_trainer.config.training_config import Size, TrainingConfig

log = logging.getLogger(__name__)

_MIN_CONVOLUTION_SIDE = 16
_SMALL_PIXELS, _MEDIUM_PIXELS, _MAX_CHARACTER_PIXELS = 64 * 64, 128 * 128, 400 * 400
# A few classes with short names may be numbered products. Ten digits or an alphabet have more.
_MIN_ALPHABET_SIZE, _MAX_CHARACTER_NAME_LENGTH = 8, 2
_MAJORITY = 0.8
# A fraction of the value range, and the fraction of an image that is within it of the background.
_BACKGROUND_TOLERANCE, _MIN_BACKGROUND_FRACTION = 0.05, 0.15
# The distance of the foreground's centroid from the center, as a fraction of the side.
_MAX_CENTROID_OFFSET = 0.15


@dataclass(frozen=True)
class ImageSummary:
    size: Size
    """The median size, or the one that the user requires."""
    classes: Collection[Label]
    samples: Sequence[Pixels]
    """Grayscale images or their thumbnails. Empty if the images are in color or differ in size."""
    centers_digits: bool = False
    """Whether the user asked for the preparation `digit`."""


@dataclass(frozen=True)
class ConfigRequest:
    """The user's options that select the configuration."""

    preset: str | None = None
    config_path: Path | None = None
    backbone: str | None = None

    def check_names(self) -> None:
        """Raise for a mistyped preset or an unreadable file, without any data."""
        merge_config(self.preset, self.config_path)

    def load_config(self, summary: ImageSummary | None) -> TrainingConfig:
        """`summary` is None for a table."""
        preset = self.preset
        if not (preset or self.config_path):
            preset, reason = select_preset(summary, has_backbone=self.backbone is not None)
            log.info(f"using the preset {preset}, because {reason}; --preset overrides this")
        config = load_training_config(preset, self.config_path, for_table=summary is None)
        return config if self.backbone is None else config.with_backbone(self.backbone)


def select_preset(summary: ImageSummary | None, has_backbone: bool = False) -> tuple[str, str]:
    """Return the preset's name, and the reason for it."""
    if summary is None:
        return "table", "the data is tabular"
    if has_backbone:
        return "photo", "--backbone is given"
    if summary.centers_digits:
        return defaults.PRESET, "--preparation digit centers the images like MNIST's"
    (height, width), class_count = summary.size, len(summary.classes)
    pixel_count, images = height * width, f"the images ({width}x{height})"
    if min(height, width) < _MIN_CONVOLUTION_SIDE:
        return defaults.PRESET, f"{images} are too small for a convolutional network"
    if pixel_count < _SMALL_PIXELS and _is_centered_on_background(summary.samples):
        return defaults.PRESET, f"{images} are small, gray and centered on a uniform background"
    if pixel_count < _SMALL_PIXELS or (pixel_count == _SMALL_PIXELS and class_count > 1):
        return "crop", f"{images} are small, and vary in size, color, background or position"
    short_count = sum(len(str(name)) <= _MAX_CHARACTER_NAME_LENGTH for name in summary.classes)
    max_pixels = _MAX_CHARACTER_PIXELS if short_count >= _MIN_ALPHABET_SIZE else _MEDIUM_PIXELS
    if short_count > 1 and short_count >= _MAJORITY * class_count and pixel_count <= max_pixels:
        return "crop", f"{images} are of {class_count} classes that are named like characters"
    return "photo", f"{images} are large enough to show local defects"


def _is_centered_on_background(samples: Sequence[Pixels]) -> bool:
    """Return whether most images have the same background level, around a central foreground."""
    if not len(samples):
        return False
    images = np.stack([*map(convert_to_floats, samples)])
    corners = images[:, [0, -1]][:, :, [0, -1]]
    foreground = abs(images - np.quantile(corners, 0.5, method="lower"))
    foreground[foreground <= _BACKGROUND_TOLERANCE] = 0
    is_match = (foreground == 0).mean((1, 2)) >= _MIN_BACKGROUND_FRACTION
    for mass in (foreground.sum(1), foreground.sum(2)):
        moment = mass @ np.linspace(-0.5, 0.5, mass.shape[1])
        is_match &= abs(moment) <= _MAX_CENTROID_OFFSET * mass.sum(1)
    return bool(is_match.mean() >= _MAJORITY)
