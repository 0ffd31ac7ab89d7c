"""Measures each preset at full size: parameter count, training time, throughput and recall."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from sklearn.datasets import load_iris

from benchmarks.detection.data import Split, create_outlier_sets, read_ood_sets, read_split
from benchmarks.detection.tables import corrupt_rows
from benchmarks.resource_usage import measure_oddsift
from benchmarks.speed.python_api import measure_detector_rate
from oddsift import Detector
from oddsift.artifacts.calibration_record import CalibrationRecord
from oddsift.artifacts.model_directory import read_model, write_model
from oddsift.runtime.loading import load_scorer
from oddsift_trainer.config.preset_loader import load_training_config
from oddsift_trainer.engine.loss_curves import load_loss_curves
from oddsift_trainer.train import train_model

IMAGE_PRESETS = ("default", "accurate", "dense", "deep", "conv", "mlp", "dbn")
EXPECTED_PARAMETER_COUNTS = {"dense": 398_294, "deep": 223_736, "conv": 314_625}
MIN_ACCURACIES = {"mlp": 0.971, "dbn": 0.98, "iris": 0.9}
HEADINGS = ["autoencoders", "router", "training, s", "images/s", "recall", "FPR", "accuracy"]


def run_presets_study(options, report):
    test = read_split(options.mnist, "t10k")
    image_outlier_sets = list(create_outlier_sets(test, read_ood_sets(options)).values())
    mnist_path = options.mnist / "train-images-idx3-ubyte.gz"
    rows = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = options.keep or Path(temporary_directory)
        iris, iris_path = load_iris(), Path(temporary_directory, "iris.csv")
        header = ",".join([*iris.feature_names, "label"])
        np.savetxt(iris_path, np.c_[iris.data, iris.target], "%g", ",", header=header, comments="")
        for preset in options.presets or (*IMAGE_PRESETS, "table", "iris"):
            input_path = mnist_path if preset in IMAGE_PRESETS else iris_path
            model_directory = output_directory / preset
            usage = measure_oddsift(
                "train", input_path, "--preset", preset, "--out", model_directory
            )
            model, normal, outlier_sets = read_model(model_directory), test, image_outlier_sets
            if preset not in IMAGE_PRESETS:
                is_held_out = CalibrationRecord.from_model(model).is_unseen(
                    iris.data, model.manifest.input
                )
                normal = Split(iris.data, iris.target).select_rows(is_held_out)
                outlier_sets = [corrupt_rows(normal.images.repeat(5, 0), np.random.default_rng(0))]
                report.check_target("held-out species count", len(set(normal.labels)), minimum=3)
            rows[preset] = _evaluate_preset(
                preset, model, usage.seconds, normal, outlier_sets, report
            )
            print(preset, *rows[preset], file=sys.stderr, flush=True)
    report.print_table("preset", HEADINGS, rows)


def run_variants_study(options, report):
    """Evaluate `conv` on notMNIST, and the router of `dbn` with few labels or other layers."""
    letters = read_split(options.letters, "t10k")
    letter_labels = np.array([*"ABCDEFGHIJ"])[letters.labels]
    model = train_model(letters.images[:8000], letter_labels[:8000], preset="conv")
    verdicts = Detector(model).score(letters.images[8000:])
    print(
        f"conv on notMNIST, classes {''.join(map(str, model.manifest.classes))}: "
        f"{(verdicts.label == letter_labels[8000:]).mean():.1%} accuracy, "
        f"{verdicts.outlier.mean():.1%} flagged"
    )
    if options.keep:
        write_model(model, options.keep / "letters")

    training, test = read_split(options.mnist, "train"), read_split(options.mnist, "t10k")
    # Only the router is measured, so drop the critic and use an autoencoder that trains quickly.
    dbn_config = replace(
        load_training_config("dbn"),
        critic=None,
        autoencoder=load_training_config("dense").autoencoder,
    )
    partial_labels = np.where(np.arange(len(training.labels)) < 1000, training.labels, -1)

    def measure_accuracy(images, labels, **router_overrides):
        config = replace(dbn_config, router=replace(dbn_config.router, **router_overrides))
        detector = Detector(train_model(images, labels, preset=config, trust_data=True))
        return (detector.score(test.images).label == test.labels).mean()

    accuracies = {
        "1,000 labels, pretrained on all images": measure_accuracy(training.images, partial_labels),
        "1,000 labels, not pretrained": measure_accuracy(
            training.images[:1000], training.labels[:1000], pretraining=None
        ),
        "784-1000-1000-1000-10, binarized at 35": measure_accuracy(
            *training, layers=("1000 sigmoid",) * 3, binarise_above=35
        ),
    }
    report.print_percent_table("dbn's router", {"accuracy, %": [accuracies]})
    pretrained_accuracy, baseline_accuracy, _ = accuracies.values()
    gain = pretrained_accuracy - baseline_accuracy
    report.check_target("accuracy gain from pretraining with 1,000 labels", gain, minimum=0)


def _evaluate_preset(preset, model, training_seconds, normal, outlier_sets, report):
    """Check the preset's targets, and return its table row, in the order of `HEADINGS`."""
    detector, networks = Detector(model), load_scorer(model, torch.device("cpu")).model.networks
    verdicts = detector.score(normal.images)
    accuracy = (verdicts.label == normal.labels).mean()
    recall = np.mean([detector.score(outliers).outlier.mean() for outliers in outlier_sets])
    autoencoder_parameter_count = _count_parameters(networks.autoencoders)
    router_parameter_count = _count_parameters(networks.router_features, networks.router_head)
    if expected := EXPECTED_PARAMETER_COUNTS.get(preset):
        report.check_target(
            f"parameter count of {preset}", autoencoder_parameter_count, expected, expected
        )
    if min_accuracy := MIN_ACCURACIES.get(preset):
        report.check_target(f"accuracy of {preset}", accuracy, minimum=min_accuracy)
    for stage, curve in load_loss_curves(model).items():
        first_loss, last_loss = curve[0].validation_loss, curve[-1].validation_loss
        name = f"{preset}, {stage}: validation loss"
        print(f"{name} {first_loss:.4f} to {last_loss:.4f}", file=sys.stderr)
        if "RBM" in stage or "autoencoder" in stage:
            report.check_target(f"{name}, last ÷ first", last_loss / first_loss, maximum=0.9)
    rate = measure_detector_rate(model, normal.images, 4096, thread_count=2)
    return [
        f"{autoencoder_parameter_count:,}",
        f"{router_parameter_count:,}",
        f"{training_seconds:.0f}",
        f"{rate:,.0f}",
        *(f"{fraction:.1%}" for fraction in (recall, verdicts.outlier.mean(), accuracy)),
    ]


def _count_parameters(*modules):
    return sum(parameter.numel() for module in modules for parameter in module.parameters())
