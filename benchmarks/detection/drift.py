"""Measures when the alert rules fire on a worker's metrics, for clean and drifting streams."""

import numpy as np
from scipy import ndimage

from benchmarks.alerts import replay_scores
from benchmarks.detection.data import read_split
from oddsift_trainer.train import train_model

DURATION_MINUTES, DRIFT_START_MINUTE = 120, 20
ALERT_NAMES = {
    "score drift": "OddsiftScoreDrift",
    "class drift": "OddsiftClassDrift",
    "anomaly rate": "OddsiftAnomalyRateHigh",
}


def run_study(options, report):
    training, test = read_split(options.mnist, "train"), read_split(options.mnist, "t10k")
    digit_model = train_model(training.images, training.labels, preset=options.preset)
    streams = {name: (digit_model, *stream) for name, stream in _create_streams(test).items()}
    fashion_model = train_model(*read_split(options.fashion, "train"), preset=options.preset)
    fashion_batches = _create_minute_batches(read_split(options.fashion, "t10k"), 200)
    streams["Fashion-MNIST, clean, 200 per minute"] = (fashion_model, fashion_batches, None)
    rows = {}
    for name, (model, minute_batches, expected_alert) in streams.items():
        result = replay_scores(model, minute_batches)
        firing_minutes = [result.first_firing_minutes.get(alert) for alert in ALERT_NAMES.values()]
        rows[name] = [
            f"{result.max_score_drift:.2f}",
            f"{result.max_class_drift:.2f}",
            *("not fired" if minute is None else f"minute {minute}" for minute in firing_minutes),
        ]
        if expected_alert:
            has_fired = ALERT_NAMES[expected_alert] in result.first_firing_minutes
            report.check_target(f"{expected_alert} on {name}", has_fired, minimum=1)
        else:
            report.check_target(f"alerts on {name}", len(result.first_firing_minutes), maximum=0)
    report.print_table("stream", ["max score distance", "max class distance", *ALERT_NAMES], rows)


def _create_minute_batches(test, images_per_minute, is_labeled=False):
    """Split `test` in file order, repeating it if necessary to cover `DURATION_MINUTES`."""
    image_count = max(DURATION_MINUTES * images_per_minute, len(test.images))
    indices_by_minute = (np.arange(image_count) % len(test.images)).reshape(-1, images_per_minute)
    return [
        (test.images[indices], test.labels[indices] if is_labeled else None)
        for indices in indices_by_minute
    ]


def _create_streams(test):
    """Map each stream's name to its batches, and the alert that must fire (None for no alert)."""
    rng = np.random.default_rng(0)
    minutes_since_start = np.arange(DURATION_MINUTES) - DRIFT_START_MINUTE
    severities = np.clip(minutes_since_start / (DURATION_MINUTES - DRIFT_START_MINUTE), 0, 1)

    def apply_drift(transform):
        batches = _create_minute_batches(test, 200)
        return [
            (np.rint(transform(images.astype(np.float32), severity)).astype(np.uint8), None)
            for (images, _), severity in zip(batches, severities, strict=True)
        ]

    def oversample_class_1(severity):
        weights = np.where(test.labels == 1, 1 + 9 * severity, 1)
        return test.images[rng.choice(len(weights), 200, p=weights / weights.sum())], None

    def dim_images(images, severity):
        return images * (1 - severity / 4)

    def blur_images(images, severity):
        return ndimage.gaussian_filter(images, (0, 0.8 * severity, 0.8 * severity))

    def add_noise(images, severity):
        return (images + rng.normal(0, 10 * severity, images.shape)).clip(0, 255)

    labeled_batches = _create_minute_batches(test, 200, is_labeled=True)
    return {
        "clean, 10 per minute": (_create_minute_batches(test, 10), None),
        "clean, 40 per minute": (_create_minute_batches(test, 40), None),
        "clean, 200 per minute": (_create_minute_batches(test, 200), None),
        "clean and labeled, 200 per minute": (labeled_batches, None),
        "clean, 5,000 per minute": (_create_minute_batches(test, 5000), None),
        "dimming to 75%": (apply_drift(dim_images), "score drift"),
        "blurring to 0.8 pixels": (apply_drift(blur_images), "score drift"),
        "noise rising to 10 levels": (apply_drift(add_noise), "score drift"),
        "class 1 rising to 56%": ([*map(oversample_class_1, severities)], "class drift"),
    }
