"""Validates a training set, and splits each class into training and held-out rows."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsift.errors import InputError, format_names
from oddsift.schema.batch import Images
from oddsift.schema.labels import (
    UNLABELED,
    ClassIndices,
    Label,
    Labels,
    check_entry_count,
    normalize_labels,
)
from oddsift.schema.model_input import InputSpec, Values
from oddsift_trainer.config.training_config import TrainingConfig
from oddsift_trainer.data.near_duplicates import compute_spectra, find_groups
from oddsift_trainer.data.rows import Indices, Rows, RowView, select_rows

log = logging.getLogger(__name__)

MAX_VALUES_PER_IMAGE = 1 << 21
"""In any layer. A worker's tile of 64 images then takes 512 MiB."""
MAX_MODEL_BYTES = 500 << 20  # Redis accepts no value over 512 MiB.

_DEFAULT_CLASS = "all"
_MIN_IMAGES_PER_CLASS = 5
_MAX_CLASSES = 1000
_MIN_REPORTED_GROUP_FRACTION = 0.95
_MAX_BURST_SIZE, _MAX_SIZE_RATIO = 12, 4


@dataclass(frozen=True)
class DatasetSplit:
    """Flat rows, sorted by class."""

    rows: Rows
    classes: ClassIndices
    groups: Indices
    """Near-duplicate rows have the same group ID. Any further split must keep them together."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, mask: NDArray[np.bool_]) -> "DatasetSplit":
        rows = select_rows(self.rows, np.flatnonzero(mask))
        return DatasetSplit(rows, self.classes[mask], self.groups[mask])

    def split_by_class(self, values: Values) -> list[Values]:
        """`values` has one entry per row."""
        return split_by_class(values, self.classes)


@dataclass(frozen=True)
class Dataset:
    input_spec: InputSpec
    classes: tuple[Label, ...]
    training: DatasetSplit
    held_out: DatasetSplit
    unlabeled_rows: Rows
    outlier_rows: Rows = field(default_factory=lambda: np.empty((0, 1), np.uint8))
    """Known defects of unknown class, which a family may train on."""


def split_dataset(
    images: Images | RowView, labels: Labels, input_spec: InputSpec, config: TrainingConfig
) -> Dataset:
    rows = flatten_training_rows(images, input_spec)
    entries = _validate_labels(labels, len(rows))
    if (limit := config.first_images) and len(rows) > limit:
        if missing := [*{*entries[limit:]} - {*entries[:limit], None}]:
            raise InputError(
                f"the preset takes the first {limit:,} images, which lack the class "
                f"{format_names(missing)}: set `first_images: null` in a --config"
            )
        log.info(f"the preset takes the first {limit:,} of {len(rows):,} images")
        rows, entries = select_rows(rows, np.arange(limit)), entries[:limit]
    unlabeled_rows: Rows = rows[:0]
    if None in entries:
        if not config.accepts_unlabeled_rows:
            raise InputError(
                "training needs a label for every image or for none, unless the router is "
                "pretrained; None or -1 means unlabeled"
            )
        has_label = np.array([entry is not None for entry in entries])
        rows, unlabeled_rows = (
            select_rows(rows, np.flatnonzero(mask)) for mask in (has_label, ~has_label)
        )
        entries = [entry for entry in entries if entry is not None]
    label_array = _convert_labels(entries)
    names, classes, counts = np.unique(label_array, return_inverse=True, return_counts=True)
    if len(names) > _MAX_CLASSES:
        raise InputError(f"the labels name {len(names)} classes, and the limit is {_MAX_CLASSES}")
    if counts.min() < _MIN_IMAGES_PER_CLASS:
        raise InputError(
            f"class {format_names([names[counts.argmin()]])} has {counts.min()} images, "
            f"and each class needs at least {_MIN_IMAGES_PER_CLASS}"
        )

    groups = find_groups(compute_spectra(rows, input_spec), classes)
    if (group_count := len(np.unique(groups))) < _MIN_REPORTED_GROUP_FRACTION * len(rows):
        log.info(
            f"the {len(rows):,} images show about {group_count:,} distinct items; each item's "
            "near-duplicates stay on one side of the split"
        )
    training, held_out = (
        DatasetSplit(select_rows(rows, indices), classes[indices], groups[indices])
        for indices in _split_indices(classes, groups, config)
    )
    return Dataset(input_spec, tuple(names.tolist()), training, held_out, unlabeled_rows, rows[:0])


def flatten_training_rows(images: Images | RowView, input_spec: InputSpec) -> Rows:
    """A `RowView` was validated and flattened when its files were read."""
    if isinstance(images, RowView):
        return images
    return input_spec.flatten_rows(input_spec.validate_values(images))


def split_by_class(values: Values, classes: ClassIndices) -> list[Values]:
    """`values` has one entry for each of the sorted `classes`."""
    return np.split(values, np.bincount(classes).cumsum()[:-1])


def _split_indices(
    classes: ClassIndices, groups: Indices, config: TrainingConfig
) -> tuple[Indices, Indices]:
    """Return the training and the held-out indices. Each class has a whole group in both."""
    row_count, counts, sizes = len(classes), np.bincount(classes), np.bincount(groups)
    # An unusually large group may be a product variant, which the model must learn.
    max_size = max(_MAX_BURST_SIZE, _MAX_SIZE_RATIO * np.median(sizes[groups]))
    keys = np.random.default_rng(config.seed).random(row_count)[groups]
    order = np.lexsort((keys, sizes[groups] > max_size, classes))
    rank = np.arange(row_count) - (counts.cumsum() - counts).repeat(counts)
    fraction = min(config.held_out, (config.max_held_out_rows or row_count) / row_count)
    is_selected = rank < np.round(counts * fraction).clip(min=1).repeat(counts)
    groups = groups[order]
    held_out_groups = np.setdiff1d(groups[is_selected], groups[counts.cumsum() - 1])
    is_held_out = np.isin(groups, held_out_groups)
    return order[~is_held_out], order[is_held_out]


def _validate_labels(labels: Labels, image_count: int) -> list[Any]:
    entries = normalize_labels(labels)
    if not image_count:
        raise InputError("there are no images to train on")
    check_entry_count("label", entries, image_count)
    if entries is None or all(entry in (None, UNLABELED) for entry in entries):
        log.info(f"there are no labels, so all the images form one class, `{_DEFAULT_CLASS}`")
        return [_DEFAULT_CLASS] * image_count
    return [None if entry == UNLABELED else entry for entry in entries]


def _convert_labels(entries: list[Any]) -> NDArray[np.generic]:
    array = np.array(entries)
    if array.dtype.kind == "U":
        return array
    if array.dtype.kind in "biuf" and np.isfinite(array).all() and not (array % 1).any():
        return array.astype(np.int64)
    raise InputError("labels must be whole numbers or strings")
