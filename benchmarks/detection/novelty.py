"""Measures the AUROC of detecting classes that were excluded from training."""

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.detection.data import read_split
from oddsift import Detector
from oddsift_trainer.train import train_model


def run_one_class_study(options, report):
    """Train on each class alone, and treat the other nine as outliers."""
    for directory, min_auroc in ((options.mnist, 0.985), (options.fashion, 0.94)):
        min_auroc *= options.preset == "accurate"  # Other presets have no target.
        _run_protocol("one-class", directory, np.equal, min_auroc, options, report)


def run_leave_one_out_study(options, report):
    _run_protocol("leave-one-out", options.mnist, np.not_equal, 0.93, options, report)


def _run_protocol(protocol, directory, is_normal, min_auroc, options, report):
    training, test = read_split(directory, "train"), read_split(directory, "t10k")
    aurocs = {}
    for label in range(10):
        subset = training.select_rows(is_normal(training.labels, label))
        model = train_model(*subset, preset=options.preset)
        scores = Detector(model).score(test.images).score
        aurocs[f"class {label}"] = roc_auc_score(~is_normal(test.labels, label), scores)
    aurocs["mean"] = np.mean([*aurocs.values()])
    title = f"{protocol} AUROC on {directory.name}"
    report.print_percent_table(title, {options.preset: [aurocs]}, decimals=2)
    report.check_target(title, aurocs["mean"], minimum=min_auroc)
