"""Reads IDX, .npy and .npz files in chunks."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, zip_longest
from pathlib import Path

import numpy as np

from oddsift.errors import InputError
from oddsift.readers.chunks import InputChunk, ReadRequest
from oddsift.readers.image_sets import ImageSet, find_image_sets, select_training_set
from oddsift.readers.stored_arrays import StoredArray
from oddsift.schema.images import validate_pixels
from oddsift.schema.labels import check_entry_count, normalize_labels
from oddsift.schema.limits import MAX_PIXEL_BYTES
from oddsift.schema.model_input import InputSpec, TableInput

log = logging.getLogger(__name__)

_MAX_LABEL_BYTES = 4096


def read_arrays(path: Path, request: ReadRequest) -> Iterator[InputChunk]:
    """Validate each image set in a first pass, so that none is partially scored or queued."""
    image_sets = find_image_sets(path, request.options.labels_file)
    for image_set in [select_training_set(image_sets)] if request.for_training else image_sets:
        try:
            yield from _read_image_set(image_set, request)
        except InputError as error:
            request.progress.report_error(error)


def _read_image_set(image_set: ImageSet, request: ReadRequest) -> Iterator[InputChunk]:
    with _prefix_errors(source := image_set.source):
        images = _add_batch_axis(image_set.images, request.input_spec)
        if math.prod(shape := images.shape[1:]) * images.dtype.itemsize > MAX_PIXEL_BYTES:
            raise InputError(f"an image of shape {shape} is over {MAX_PIXEL_BYTES >> 20} MiB")
        labels = None if request.options.ignore_labels else image_set.labels
        if labels:
            labels = replace(labels, shape=labels.shape or (1,))
            check_entry_count("label", range(labels.shape[0]), images.shape[0])
            if math.prod(labels.shape[1:]) != 1 or labels.dtype.itemsize > _MAX_LABEL_BYTES:
                raise InputError(f"expected one label per image, not {labels.dtype} {labels.shape}")

    if not request.for_training:  # Training starts only after all input is read.
        for _ in _read_pass("checking", source, images, labels, request):
            pass
        if labels:
            log.info("%r has labels, so each image is scored as its labeled class", source)
    yield from _read_pass("reading", source, images, labels, request)


def _add_batch_axis(images: StoredArray, input_spec: InputSpec | None) -> StoredArray:
    if input_spec is None:
        if len(images.shape) < 3:
            raise InputError(f"shape {images.shape} is ambiguous until a model is published")
        return images
    input_spec.flatten_rows(np.broadcast_to(np.uint8(0), images.shape))  # Validates the shape.
    is_batch = images.shape[1:] and math.prod(images.shape[1:]) == input_spec.value_count
    return images if is_batch else replace(images, shape=(1, *images.shape))


def _read_pass(
    task: str, source: str, images: StoredArray, labels: StoredArray | None, request: ReadRequest
) -> Iterator[InputChunk]:
    spec = request.input_spec
    value_bytes = 8 if isinstance(spec, TableInput) else 4 if images.dtype.kind == "f" else 1
    block_rows, chunk_rows = request.compute_row_counts(math.prod(images.shape[1:]), value_bytes)
    label_blocks = labels.read_blocks(block_rows) if labels else ()
    pairs = zip_longest(images.read_blocks(block_rows), label_blocks)
    for start, (block, label_block) in zip(count(0, block_rows), pairs):
        with _prefix_errors(f"{source}, counting from image {start}" if start else source):
            rows = (
                spec.flatten_rows(spec.validate_values(block)) if spec else validate_pixels(block)
            )
            row_labels = normalize_labels(label_block)
            if request.label_encoder:
                request.label_encoder.encode_labels(row_labels, len(rows))
        request.progress.report_fraction(f"{task} {source}", start / images.shape[0])
        chunk = InputChunk([source] * len(rows), range(start, start + len(rows)), rows, row_labels)
        yield from chunk.split_rows(chunk_rows)


@contextmanager
def _prefix_errors(location: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from error
