"""Detection metrics. The ranking metrics need no threshold, so they apply to every system."""

from typing import NamedTuple

import numpy as np
from PIL import Image

# Every anomaly map and mask is resized to this, anomalib's input size.
MAP_SIZE = (256, 256)


class Prediction(NamedTuple):
    score: float
    anomaly_map: np.ndarray | None = None


def compute_auroc(negative_scores, positive_scores):
    """Return the probability that a positive outranks a negative, with ties counted as half.

    For the 40 million pixels of a set, this needs a fraction of scikit-learn's time and memory.
    """
    negatives, positives = np.sort(negative_scores), np.sort(positive_scores)
    ranks = [np.searchsorted(negatives, positives, side).mean() for side in ("left", "right")]
    return np.mean(ranks) / len(negatives)


def compute_image_metrics(image_set, predictions):
    """`predictions` maps each test image's path to its `Prediction`."""
    normal_scores, anomalous_scores = (
        np.array([predictions[path].score for path in paths])
        for paths in (image_set.normal_paths, image_set.anomalous_paths)
    )
    return {
        "AUROC": compute_auroc(normal_scores, anomalous_scores),
        "recall at 1%": np.mean(anomalous_scores > np.quantile(normal_scores, 0.99)),
    }


def compute_flag_rates(image_set, predictions):
    """For oddsift, whose scores are relative to the stored threshold."""
    splits = {"false alarms": image_set.normal_paths, "recall": image_set.anomalous_paths}
    return {
        f"{name} at the stored threshold": np.mean([predictions[path].score > 1 for path in paths])
        for name, paths in splits.items()
    }


def compute_pixel_auroc(image_set, predictions):
    """Pool the pixels of the normal and the anomalous images, as anomalib does."""
    negatives, positives = [], []
    for path in image_set.test_paths:
        anomaly_map = resize_map(predictions[path].anomaly_map)
        is_defect = np.zeros(anomaly_map.shape, bool)
        if path in image_set.mask_paths:
            is_defect = read_mask(image_set.mask_paths[path])
        negatives.append(anomaly_map[~is_defect])
        positives.append(anomaly_map[is_defect])
    return compute_auroc(np.concatenate(negatives), np.concatenate(positives))


def compute_ranking_metrics(image_set, predictions):
    metrics = compute_image_metrics(image_set, predictions)
    if image_set.mask_paths:
        metrics["pixel AUROC"] = compute_pixel_auroc(image_set, predictions)
    return metrics


def read_mask(path):
    with Image.open(path) as image:
        mask = np.asarray(image.convert("L"))
    # Masks use 1 or 255 for a defect, and a JPEG mask has intermediate values at the edges.
    return resize_map(mask > mask.max() / 2) >= 0.5


def resize_map(values):
    image = Image.fromarray(values.astype(np.float32))
    return np.asarray(image.resize(MAP_SIZE, Image.Resampling.BILINEAR))
