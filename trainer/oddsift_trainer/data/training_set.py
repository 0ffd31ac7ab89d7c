"""Reads training files, and selects the configuration and the input that suit them."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from oddsift.errors import InputError, wrap_read_errors
from oddsift.imaging.centering import MNIST_SHAPE
from oddsift.readers.chunks import ReadOptions, ReadRequest
from oddsift.readers.csv_files import infer_csv_input
from oddsift.readers.file_types import FileType, detect_file_type
from oddsift.readers.image_sets import find_image_sets, select_training_set
from oddsift.readers.progress import ReadProgress
from oddsift.readers.reader import read_chunks
from oddsift.schema.images import infer_image_shape
from oddsift.schema.labels import Label
from oddsift.schema.model_input import ImageInput, InputSpec, Resize, TableInput, Values
from oddsift_trainer.config.preset_selection import ConfigRequest
from oddsift_trainer.config.training_config import TrainingConfig
from oddsift_trainer.data.dataset import MAX_VALUES_PER_IMAGE
from oddsift_trainer.data.input_inference import (
    InputOverrides,
    infer_row_input,
    sample_files,
    scale_mnist_box,
    summarize_rows,
)
from oddsift_trainer.data.rows import Rows
from oddsift_trainer.data.spool import collect_rows

log = logging.getLogger(__name__)

_MAX_ARRAY_BYTES = 8 << 30


class TrainingSet(NamedTuple):
    input_spec: InputSpec
    rows: Rows
    labels: list[Label | None]
    config: TrainingConfig


def read_training_set(
    paths: Sequence[Path],
    options: ReadOptions,
    overrides: InputOverrides,
    progress: ReadProgress,
    config_request: ConfigRequest,
) -> TrainingSet:
    file_type, config, keeps_size = detect_file_type(paths[0]), None, True
    if overrides.columns and file_type != "csv":
        raise InputError("--column applies only to a CSV file")
    spec: InputSpec
    if file_type == "images":  # The configuration determines the size that they are decoded to.
        sample = sample_files(paths, options, overrides)
        config = config_request.load_config(sample.summary)
        if overrides.preparation == "digit":
            size = overrides.size or MNIST_SHAPE
            spec = ImageInput(size, "dark", scale_mnist_box(size))
        else:
            size = overrides.size or config.select_image_size(sample.sizes)
            spec = ImageInput((*size, 3) if sample.is_color else size, "dark", Resize())
        keeps_size = sample.has_size(size)
    else:
        spec = _infer_array_input(paths[0], file_type, options, overrides)
    if spec.value_count > MAX_VALUES_PER_IMAGE:
        raise InputError(
            f"an image of shape {spec.shape} has over {MAX_VALUES_PER_IMAGE:,} values: shrink it"
        )
    rows, labels = _read_rows(paths, ReadRequest(spec, None, options, progress, for_training=True))
    if not len(rows):
        raise InputError("there are no images to train on")
    labels = _merge_labels(labels)
    if config is None:
        summary = summarize_rows(rows, spec, labels)
        is_digit = overrides.preparation == "digit"
        config = config_request.load_config(summary and replace(summary, centers_digits=is_digit))

    if isinstance(spec, ImageInput) and isinstance(spec.preparation, Resize):
        # Image files must be prepared at inference as they were for training.
        is_inferred = config.infers_digit_preparation and keeps_size and not overrides.preparation
        spec = infer_row_input(rows, spec.shape, is_inferred)
        if overrides.preparation == "digit":
            spec = structs.replace(spec, preparation=scale_mnist_box(spec.shape))
    if isinstance(spec, ImageInput):
        log.info("the model takes %s", spec)
    return TrainingSet(spec, rows, labels, config)


def read_outliers(
    paths: Sequence[Path], input_spec: InputSpec, decimal: str | None, progress: ReadProgress
) -> Rows:
    """Their labels are ignored, since those usually name the kind of defect."""
    options = ReadOptions(ignore_labels=True, decimal=decimal)
    return _read_rows(paths, ReadRequest(input_spec, None, options, progress))[0]


def _read_rows(paths: Sequence[Path], request: ReadRequest) -> tuple[Rows, list[Label | None]]:
    assert request.input_spec
    labels: list[Label | None] = []

    def read_blocks() -> Iterator[Values]:
        for chunk in read_chunks(paths, request):
            labels.extend(chunk.labels or [None] * len(chunk))
            yield chunk.images

    return collect_rows(read_blocks(), request.input_spec.value_count), labels


def _infer_array_input(
    path: Path, file_type: FileType, options: ReadOptions, overrides: InputOverrides
) -> InputSpec:
    if file_type == "csv":
        spec = infer_csv_input(path, options, overrides.columns)
    else:
        image_set = select_training_set(find_image_sets(path, options.labels_file))
        with wrap_read_errors(image_set.source):
            shape = image_set.images.shape
            # A small compressed file could otherwise fill the disk.
            if math.prod(shape) * image_set.images.dtype.itemsize > _MAX_ARRAY_BYTES:
                raise InputError(f"the array is over {_MAX_ARRAY_BYTES >> 30} GiB: split it")
            spec = ImageInput(infer_image_shape(shape), "dark", Resize())
    if overrides.size or overrides.color is not None:
        raise InputError("--size, --colour and --grey apply only to image files, not to arrays")
    if overrides.preparation and isinstance(spec, TableInput):
        raise InputError("--preparation applies only to images")
    if overrides.preparation == "digit" and len(spec.shape) > 2:
        raise InputError("--preparation digit applies only to grayscale images")
    return spec


def _merge_labels(labels: list[Label | None]) -> list[Label | None]:
    """Directory names and CSV cells are text, where "7" must equal an array's label 7."""
    texts = [text for text, _ in Counter(labels).most_common() if isinstance(text, str)]
    replacements: dict[Label | None, Label] = {}
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts):
        replacements = {text: int(text) for text in texts}
    spellings: dict[str, str] = {}
    for text in texts:
        # `a` and `A` are two letters, but `Cat` and `cat` are one class.
        if text[1:] and (spelling := spellings.setdefault(text.casefold(), text)) != text:
            log.info("the label %r counts as %r", text, spelling)
            replacements[text] = spelling
    return [replacements.get(label, label) for label in labels]
