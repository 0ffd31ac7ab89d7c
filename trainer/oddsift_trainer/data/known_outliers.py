"""Divides the user's known defects between a family's training and model selection."""

from dataclasses import replace

import numpy as np

from oddsift.errors import InputError
from oddsift.schema.images import convert_to_floats
from oddsift_trainer.config.training_config import TrainingConfig
from oddsift_trainer.data.dataset import Dataset, DatasetSplit
from oddsift_trainer.data.near_duplicates import compute_spectra, find_groups
from oddsift_trainer.data.rows import Rows, compute_row_checksums


def split_outliers(
    rows: Rows, dataset: Dataset, config: TrainingConfig
) -> tuple[Dataset, DatasetSplit]:
    """Return `dataset` with its `outlier_rows`, and the outliers that are held out from it."""
    if not len(rows):
        raise InputError("--outliers has no images")
    _check_overlap(rows, dataset)
    classes = np.zeros(len(rows), np.intp)
    outliers = DatasetSplit(
        rows, classes, find_groups(compute_spectra(rows, dataset.input_spec), classes)
    )
    group_ids = np.random.default_rng(config.seed).permutation(np.unique(outliers.groups))
    training_count = int(len(group_ids) * config.outlier_training_fraction)
    is_training = np.isin(outliers.groups, group_ids[:training_count])
    return replace(dataset, outlier_rows=outliers[is_training].rows), outliers[~is_training]


def _check_overlap(rows: Rows, dataset: Dataset) -> None:
    """Only copies count: a defective item may well be a near-duplicate of a normal one."""
    checksums, copy_count = compute_row_checksums(rows, dataset.input_spec), 0
    for normal in (dataset.training.rows, dataset.held_out.rows, dataset.unlabeled_rows):
        normal_checksums = compute_row_checksums(normal, dataset.input_spec)
        _, *indices = np.intersect1d(checksums, normal_checksums, return_indices=True)
        for index, normal_index in zip(*indices, strict=True):  # A CRC-32 can match by chance.
            pair = map(convert_to_floats, (rows[[index]], normal[[normal_index]]))
            copy_count += np.allclose(next(pair), next(pair), atol=1 / 255)
    if copy_count:
        raise InputError(
            f"{copy_count:,} of the {len(rows):,} --outliers images are also among the normal "
            "images: remove them from the normal images, and keep --outliers outside that directory"
        )
