"""Infers a new model's input specification from its training data."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from oddsift.errors import InputError
from oddsift.imaging.centering import MNIST_BOX, MNIST_SHAPE, detect_common_box
from oddsift.imaging.decoding import read_pages
from oddsift.readers.chunks import ReadOptions, ReadRequest
from oddsift.readers.image_listing import sample_image_files
from oddsift.schema.images import (
    Shape,
    detect_background,
    flatten_images,
    infer_image_shape,
    normalize_polarity,
    validate_pixels,
)
from oddsift.schema.labels import UNLABELED, Labels, normalize_labels
from oddsift.schema.model_input import CenterDigit, ImageInput, InputSpec, Resize
from oddsift_trainer.config.preset_selection import ImageSummary
from oddsift_trainer.config.training_config import Size, scale_median_size
from oddsift_trainer.data.rows import Rows, sample_rows

_SAMPLE_IMAGE_COUNT, _SUMMARY_IMAGE_COUNT = 2000, 64
_MIN_DECODED_SIDE = 256
_MIN_COLOR_FRACTION, _MIN_CHANNEL_DIFFERENCE = 0.1, 4
_MIN_SAME_SIZE_FRACTION = 0.9


@dataclass(frozen=True)
class InputOverrides:
    """The user's options for the model's input. None is inferred from the files."""

    size: Size | None = None
    color: bool | None = None
    preparation: Literal["resize", "digit"] | None = None
    columns: Sequence[str] = ()


class FileSample(NamedTuple):
    sizes: list[Size]
    is_color: bool
    summary: ImageSummary

    def has_size(self, size: Size) -> bool:
        return self.sizes.count(size) >= _MIN_SAME_SIZE_FRACTION * len(self.sizes)


def infer_image_input(images: Any) -> ImageInput:
    """Images that are centered like MNIST's get the preparation that centers image files so."""
    pixels = validate_pixels(images)
    shape = infer_image_shape(pixels.shape)
    return infer_row_input(flatten_images(pixels, shape), shape, centers_digits=True)


def infer_row_input(rows: Rows, shape: Shape, centers_digits: bool) -> ImageInput:
    sample, box = sample_rows(rows, _SAMPLE_IMAGE_COUNT), None
    background = detect_background(sample)
    if centers_digits and len(shape) == 2 and len(sample):
        box = detect_common_box(normalize_polarity(sample, background).reshape(-1, *shape))
    return ImageInput(shape, background, CenterDigit(box, keeps_defects=True) if box else Resize())


def summarize_rows(rows: Rows, input_spec: InputSpec, labels: Labels) -> ImageSummary | None:
    """Return None for a table."""
    if not isinstance(input_spec, ImageInput):
        return None
    height, width, *channels = input_spec.shape
    images = sample_rows(rows, _SUMMARY_IMAGE_COUNT).reshape(-1, *input_spec.shape)
    classes = {label for label in normalize_labels(labels) or () if label not in (None, UNLABELED)}
    return ImageSummary((height, width), classes, [] if channels else [*images])


def sample_files(
    paths: Sequence[Path], options: ReadOptions, overrides: InputOverrides
) -> FileSample:
    if overrides.preparation == "digit" and overrides.color:
        raise InputError("--preparation digit makes grayscale images, so it excludes --colour")
    request = ReadRequest(None, None, options, for_training=True)
    sample_paths, classes = sample_image_files(paths, request, _SUMMARY_IMAGE_COUNT)
    sizes, thumbnails, color_count = [], [], 0
    for path in sample_paths:
        with suppress(InputError, OSError):  # The reader reports an invalid file later.
            page = next(read_pages(path, _MIN_DECODED_SIDE))
            sizes.append(page.size[::-1])
            thumbnail = page.resize((32, 32), Image.Resampling.BOX).convert("RGB")
            color_count += np.ptp(np.asarray(thumbnail), axis=2).max() > _MIN_CHANNEL_DIFFERENCE
            thumbnails.append(np.asarray(thumbnail.convert("L")))
    is_digit, sizes = overrides.preparation == "digit", sizes or [MNIST_SHAPE]
    if (is_color := overrides.color) is None:
        is_color = not is_digit and color_count > _MIN_COLOR_FRACTION * len(sizes)
    is_uniform = Counter(sizes).most_common(1)[0][1] >= _MIN_SAME_SIZE_FRACTION * len(sizes)
    size = overrides.size or scale_median_size(sizes, max_pixels=max(map(math.prod, sizes)))
    samples = thumbnails if is_uniform and not is_color else []
    return FileSample(sizes, is_color, ImageSummary(size, classes, samples, is_digit))


def scale_mnist_box(shape: Shape) -> CenterDigit:
    return CenterDigit(math.ceil(MNIST_BOX * min(shape) / min(MNIST_SHAPE)), keeps_defects=True)
