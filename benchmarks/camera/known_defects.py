"""Measures what `train --outliers` gains, on other defects than the ones it is given."""

import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.camera.image_set import sample_paths
from benchmarks.camera.metrics import compute_flag_rates, compute_image_metrics
from benchmarks.camera.oddsift_model import predict_files, run_training
from oddsift import Detector
from oddsift_trainer.data.near_duplicates import compute_spectra, find_groups

DEFECT_COUNTS = (10, 50)


def split_defects(paths, groups):
    """Return two folds, each (candidates for `--outliers`, defects to evaluate on).

    The folds take alternate directories, so that they differ in the kind of defect. A single
    directory is halved in name order, which keeps consecutive frames together. `groups` has equal
    values for near-duplicates, and an image is not evaluated if a candidate is in its group.
    """
    paths, groups = np.array(paths), np.asarray(groups)
    directories, directory_indices = np.unique([path.parent for path in paths], return_inverse=True)
    if len(directories) > 1:
        is_first = directory_indices % 2 == 0
    else:
        is_first = np.arange(len(paths)) < len(paths) // 2
    return [
        (list(paths[is_candidate]), list(paths[~np.isin(groups, groups[is_candidate])]))
        for is_candidate in (is_first, ~is_first)
    ]


def group_near_duplicates(detector, paths):
    rows = np.asarray(detector.prepare(paths)).reshape(len(paths), -1)
    spectra = compute_spectra(rows, detector.manifest.input)
    return find_groups(spectra, np.zeros(len(paths), np.intp))


def train_with_outliers(image_set, outlier_paths, options):
    with TemporaryDirectory() as name:
        outlier_directory, model_directory = Path(name, "outliers"), Path(name, "model")
        outlier_directory.mkdir()
        for index, path in enumerate(outlier_paths):
            shutil.copy(path, outlier_directory / f"{index}-{path.name}")
        arguments = ("--outliers", outlier_directory)
        run_training(image_set.directory / "train", model_directory, options, *arguments)
        return Detector.load(model_directory, options.device)


def measure_detector(detector, image_set):
    predictions = predict_files(detector, image_set.test_paths)
    return compute_image_metrics(image_set, predictions) | compute_flag_rates(
        image_set, predictions
    )


def run_study(image_set, detector, options, report):
    groups = group_near_duplicates(detector, image_set.anomalous_paths)
    folds = split_defects(image_set.anomalous_paths, groups)[: options.known_defect_folds]
    for candidates, evaluated_paths in folds:
        fold = replace(image_set, anomalous_paths=evaluated_paths)
        columns = {"none": [measure_detector(detector, fold)]}
        for count in (count for count in DEFECT_COUNTS if count <= len(candidates)):
            trained = train_with_outliers(image_set, sample_paths(candidates, count), options)
            columns[f"{count}"] = [measure_detector(trained, fold)]
        source, target = (
            ", ".join(sorted({f"{path.parent.name}/" for path in paths}))
            for paths in (candidates, evaluated_paths)
        )
        title = (
            f"known defects from {source}, evaluated on {len(evaluated_paths)} others in {target}"
        )
        report.print_percent_table(f"{image_set.name}, {title}, %", columns)
