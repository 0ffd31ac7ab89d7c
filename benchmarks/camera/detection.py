"""Compares oddsift's ranking of a set's test images with the peers'."""

import numpy as np

from benchmarks.camera.metrics import compute_flag_rates, compute_ranking_metrics
from benchmarks.camera.oddsift_model import predict_files

MIN_METRICS_BY_SET = {
    "meters": {"AUROC": 0.98, "recall at 1%": 0.75},
    "tiles": {"AUROC": 0.92, "recall at 1%": 0.55, "pixel AUROC": 0.90},
    "boards": {"AUROC": 0.95, "recall at 1%": 0.50},
}
MAX_FALSE_ALARM_RATE = 0.035
# With fewer normal images, a correct 1% threshold would often exceed that by chance.
MIN_NORMAL_COUNT = 100


def run_study(image_set, detector, peers, options, report):
    predictions = predict_files(detector, image_set.test_paths, bool(image_set.mask_paths))
    metrics = compute_ranking_metrics(image_set, predictions)
    for name, minimum in MIN_METRICS_BY_SET.get(image_set.name, {}).items():
        report.check_target(f"{image_set.name}: {name}", metrics.get(name, np.nan), minimum)

    metrics |= compute_flag_rates(image_set, predictions)
    if len(image_set.normal_paths) >= MIN_NORMAL_COUNT:
        name = "false alarms at the stored threshold"
        report.check_target(
            f"{image_set.name}: {name}", metrics[name], maximum=MAX_FALSE_ALARM_RATE
        )

    columns = {"oddsift": metrics}
    subset = image_set.limit_test_images(options.peer_images)
    suffix = ""
    if len(subset.test_paths) < len(image_set.test_paths):
        suffix = f", {len(subset.normal_paths)} + {len(subset.anomalous_paths)} images"
        columns[f"oddsift{suffix}"] = compute_ranking_metrics(subset, predictions)
    for peer in peers:
        peer_metrics = compute_ranking_metrics(subset, peer.predict_files(subset.test_paths))
        columns[f"{peer.name}{suffix}"] = peer_metrics
        if peer.name == "PatchCore":
            name = f"{image_set.name}: AUROC against PatchCore's"
            report.check_target(name, columns[f"oddsift{suffix}"]["AUROC"], peer_metrics["AUROC"])

    rows = {
        name: [f"{100 * column[name]:.1f}" if name in column else "" for column in columns.values()]
        for name in columns["oddsift"]
    }
    counts = f"{len(image_set.normal_paths)} normal and {len(image_set.anomalous_paths)} anomalous"
    report.print_table(f"{image_set.name}, {counts}, %", columns, rows)
