"""Trains oddsift by its command, and scores images through its public API."""

import sys
import time
from itertools import cycle, islice

from benchmarks.camera.metrics import Prediction
from benchmarks.resource_usage import measure_oddsift
from oddsift import Detector

BATCH_SIZE = 64
MAX_TIMED_BATCH_SIZE = 1024
MIN_TIMED_SECONDS = 2
PRESETS_BY_FAMILY = {
    "pixel_autoencoder": "default",
    "crop_autoencoder": "crop",
    "patch_autoencoder": "photo",
}


def run_training(training_directory, model_directory, options, *extra_arguments):
    """Return the command's `ResourceUsage`."""
    arguments = ["train", training_directory, "--out", model_directory, "--device", options.device]
    arguments += [*extra_arguments, *(["--preset", options.preset] if options.preset else [])]
    print("oddsift", *arguments, file=sys.stderr, flush=True)
    return measure_oddsift(*arguments)


def load_or_train_detector(image_set, options):
    """Return the detector, and the training's `ResourceUsage`, or None if a model was reused."""
    model_directory, usage = options.models / image_set.name, None
    if not model_directory.exists():
        usage = run_training(image_set.directory / "train", model_directory, options)
    return Detector.load(model_directory, options.device), usage


def get_preset_name(detector):
    return PRESETS_BY_FAMILY.get(detector.manifest.family, detector.manifest.family)


def predict_files(detector, paths, with_maps=False):
    predictions = []
    for start in range(0, len(paths), BATCH_SIZE):
        images = detector.prepare(paths[start : start + BATCH_SIZE])
        if with_maps:
            explanation = detector.explain(images)
            predictions += map(Prediction, explanation.verdicts.score, explanation.error)
        else:
            predictions += map(Prediction, detector.score(images).score)
    return dict(zip(paths, predictions, strict=True))


def measure_rate(detector, paths, from_files):
    """Return images per second. Unless `from_files`, decoding and resizing are not timed."""
    batch_size = max(len(paths), min(detector.max_batch_rows, MAX_TIMED_BATCH_SIZE))
    paths = list(islice(cycle(paths), batch_size))
    images = detector.prepare(paths)
    detector.score(images[: detector.max_batch_rows])  # This selects the kernels.
    start_time, image_count = time.perf_counter(), 0
    while (elapsed_seconds := time.perf_counter() - start_time) < MIN_TIMED_SECONDS:
        image_count += len(detector.score(detector.prepare(paths) if from_files else images))
    return image_count / elapsed_seconds
