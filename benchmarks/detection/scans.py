"""Measures accuracy and recall on simulated scans, after the `digit` preparation."""

import io
from collections import Counter

import numpy as np
from PIL import Image

from benchmarks.camera.faults import MIN_RECALL_BY_FAULT, simulate_fault
from benchmarks.detection.data import MEAN_RECALL, create_outlier_sets, read_ood_sets, read_split
from benchmarks.detection.scanner import SCANNERS, simulate_scans
from oddsift import Detector
from oddsift_trainer.train import train_model

IMAGE_COUNT, FAULT_COUNT = 1000, 200
OUTLIER_SCANNER = {"background": 225, "foreground": 35, "noise": 3, "jpeg_quality": 80}


def run_study(options, report):
    training = read_split(options.mnist, "train")
    test = read_split(options.mnist, "t10k").select_rows(slice(IMAGE_COUNT))
    normal_scans = {
        name: simulate_scans(test.images, **scanner) for name, scanner in SCANNERS.items()
    }
    outlier_sets = create_outlier_sets(test, read_ood_sets(options))
    del outlier_sets["shifted by 5 pixels"]  # The preparation removes a shift by design.
    outlier_scans = {
        name: simulate_scans(images[:IMAGE_COUNT], **OUTLIER_SCANNER)
        for name, images in outlier_sets.items()
    }
    handwriting_paths = sorted(options.handwriting.glob("*.png"))

    accuracy_runs, false_positive_runs, recall_runs = [], [], []
    for seed in range(options.seeds):
        detector = Detector(train_model(*training, preset=options.preset, seed=seed))
        verdicts_by_scanner = {"as arrays": detector.score(test.images)} | {
            name: detector.score(detector.prepare(scans)) for name, scans in normal_scans.items()
        }
        accuracies, false_positive_rates = {}, {}
        for name, verdicts in verdicts_by_scanner.items():
            accuracies[name] = (verdicts.label == test.labels).mean()
            false_positive_rates[name] = verdicts.outlier.mean()
        recalls = {
            name: detector.score(detector.prepare(scans)).outlier.mean()
            for name, scans in outlier_scans.items()
        }
        accuracy_runs.append(accuracies)
        false_positive_runs.append(false_positive_rates)
        recall_runs.append({**recalls, MEAN_RECALL: np.mean([*recalls.values()])})
        _check_handwriting(detector, handwriting_paths, seed, report)
        _check_camera_faults(detector, test.images[:FAULT_COUNT], seed, report)
    report.print_percent_table(
        "normal digits, %", {"accuracy": accuracy_runs, "flagged": false_positive_runs}
    )
    report.print_percent_table("scanned outliers, %", {"flagged": recall_runs})
    if options.preset == "default":
        means = [run[MEAN_RECALL] for run in recall_runs]
        report.check_target("mean recall on scans", means, minimum=0.8)


def _check_camera_faults(detector, images, seed, report):
    """A file of the model's size and polarity is scored as it is, and a scan is centered first."""
    scans = simulate_scans(images, **OUTLIER_SCANNER)
    pages_by_kind = {
        "28x28 files": [*map(Image.fromarray, images)],
        "scans": [Image.open(io.BytesIO(scan)) for scan in scans],
    }
    rng, rows = np.random.default_rng(0), {}
    for kind, pages in pages_by_kind.items():
        for fault, min_recall in MIN_RECALL_BY_FAULT.items():
            faulty = [simulate_fault(fault, page.convert("RGB"), rng) for page in pages]
            verdicts = detector.score(detector.prepare(faulty))
            recall, reasons = verdicts.outlier.mean(), Counter(verdicts.reason.tolist())
            report.check_target(f"recall on {fault} in {kind}", recall, min_recall)
            rows[f"{fault}, {kind}"] = [f"{100 * recall:.1f}", str(dict(reasons.most_common()))]
    report.print_table(f"camera faults, seed {seed}", ("flagged, %", "reasons"), rows)


def _check_handwriting(detector, paths, seed, report):
    verdicts = detector.score(detector.prepare(paths))
    correct_count = (verdicts.label == [int(path.name[0]) for path in paths]).sum()
    flagged_count = verdicts.outlier.sum()
    print(f"seed {seed}: {correct_count} of {len(verdicts)} correct, {flagged_count} flagged")
    report.check_target(f"correct handwritten digits with seed {seed}", correct_count, minimum=28)
    report.check_target("flagged handwritten digits", flagged_count, maximum=2)
