"""Simulates camera faults and wrong labels on a set's normal test images."""

from collections import Counter

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks.camera.image_set import SEED, sample_paths

FAULT_SAMPLE_COUNT = 40
MIN_RECALL_BY_FAULT = {"dead frame": 1, "noise frame": 1, "lamp failure": 0.95, "defocus": 0.9}
MIN_LABEL_METRICS_BY_SET = {"meters": {"labels read correctly": 0.99, "wrong labels flagged": 0.98}}


def simulate_fault(fault, image, rng):
    shape = (image.height, image.width, 3)
    match fault:
        case "dead frame":
            pixels = rng.normal(rng.uniform(0, 255), 1.5, shape)
            return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        case "noise frame":
            return Image.fromarray(rng.integers(0, 256, shape, np.uint8))
        case "lamp failure":
            return ImageEnhance.Brightness(image).enhance(0.03)
        case "defocus":
            return image.filter(ImageFilter.GaussianBlur(max(image.size) / 8))


def measure_label_metrics(detector, paths, rng):
    """Return no metrics unless the images are in two or more of the model's class directories."""
    labels = np.array([path.parent.name for path in paths])
    classes, class_indices = np.unique(labels, return_inverse=True)
    if len(classes) < 2 or not set(classes) <= set(map(str, detector.manifest.classes)):
        return {}
    offsets = rng.integers(1, len(classes), len(labels))
    wrong_labels = classes[(class_indices + offsets) % len(classes)].tolist()
    images = detector.prepare(paths)
    return {
        "labels read correctly": np.mean(detector.score(images).label.astype(str) == labels),
        "wrong labels flagged": np.mean(detector.score(images, wrong_labels).outlier),
    }


def run_study(image_set, detector, report):
    rng, rows = np.random.default_rng(SEED), {}
    paths = sample_paths(image_set.normal_paths, FAULT_SAMPLE_COUNT)
    for fault, min_recall in MIN_RECALL_BY_FAULT.items():
        images = (simulate_fault(fault, Image.open(path).convert("RGB"), rng) for path in paths)
        verdicts = detector.score(detector.prepare(images))
        recall = verdicts.outlier.mean()
        report.check_target(f"{image_set.name}: recall on {fault}", recall, min_recall)
        reason_counts = Counter(verdicts.reason[verdicts.outlier]).most_common()
        reasons = ", ".join(f"{count} {reason}" for reason, count in reason_counts)
        rows[f"{fault} flagged"] = [f"{100 * recall:.1f}", reasons]

    metrics = measure_label_metrics(detector, image_set.normal_paths, rng)
    for name, minimum in MIN_LABEL_METRICS_BY_SET.get(image_set.name, {}).items():
        report.check_target(f"{image_set.name}: {name}", metrics.get(name, np.nan), minimum)
    rows |= {name: [f"{100 * value:.1f}", ""] for name, value in metrics.items()}
    report.print_table(f"{image_set.name}, simulated faults", ("%", "reasons"), rows)
