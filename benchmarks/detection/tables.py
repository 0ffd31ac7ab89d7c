"""Measures AUROC on scikit-learn's tabular datasets with injected errors, against PyOD."""

from functools import partial

import numpy as np
from pyod.models.iforest import IForest
from pyod.models.knn import KNN
from sklearn import datasets
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from oddsift import Detector
from oddsift.schema.model_input import TableInput
from oddsift_trainer.train import train_model

DATASET_LOADERS = {
    "iris": datasets.load_iris,
    "wine": datasets.load_wine,
    "breast cancer": datasets.load_breast_cancer,
}


def run_study(options, report):
    fit_functions = {
        "oddsift": _fit_oddsift,
        "PyOD's KNN": partial(_fit_pyod, KNN),
        "PyOD's IForest": partial(_fit_pyod, partial(IForest, random_state=0)),
    }
    tables = {name: load(return_X_y=True) for name, load in DATASET_LOADERS.items()}
    columns = {
        detector_name: [
            {
                name: _measure_auroc(fit_detector, rows, labels, seed)
                for name, (rows, labels) in tables.items()
            }
            for seed in range(100, 100 + options.seeds)
        ]
        for detector_name, fit_detector in fit_functions.items()
    }
    report.print_percent_table("AUROC, %", columns)


def corrupt_rows(rows, rng):
    """Return four copies of `rows`, with one value per row replaced.

    The value is multiplied by 10, zeroed, taken from another row, or offset by two standard
    deviations.
    """
    mask = np.eye(rows.shape[1], dtype=bool)[rng.integers(0, rows.shape[1], len(rows))]
    offset_rows = rows + 2 * rows.std(0) * rng.choice([-1, 1], rows.shape)
    replacements = (10 * rows, 0, rng.permutation(rows), offset_rows)
    return np.concatenate([np.where(mask, values, rows) for values in replacements])


def _fit_oddsift(rows, labels):
    input_spec = TableInput(tuple(f"c{index}" for index in range(rows.shape[1])))
    detector = Detector(train_model(rows, labels, input_spec=input_spec))
    return lambda test_rows: detector.score(test_rows).score


def _fit_pyod(create_detector, rows, _labels):
    scaler = StandardScaler().fit(rows)
    detector = create_detector().fit(scaler.transform(rows))
    return lambda test_rows: detector.decision_function(scaler.transform(test_rows))


def _measure_auroc(fit_detector, rows, labels, seed):
    rng = np.random.default_rng(seed)
    training_indices, test_indices = np.split(rng.permutation(len(rows)), [len(rows) * 7 // 10])
    score_rows = fit_detector(rows[training_indices], labels[training_indices])
    normal_scores = score_rows(rows[test_indices])
    outlier_scores = score_rows(corrupt_rows(rows[test_indices].repeat(5, 0), rng))
    targets = np.repeat([0, 1], [len(normal_scores), len(outlier_scores)])
    return roc_auc_score(targets, np.r_[normal_scores, outlier_scores])
