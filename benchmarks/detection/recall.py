"""Measures recall and the false positive rate (FPR) at a model's calibrated thresholds."""

import tempfile
from itertools import product

import numpy as np
from msgspec.structs import replace
from scipy.stats import norm

from benchmarks.detection.data import (
    MEAN_RECALL,
    Split,
    center_images,
    contaminate_split,
    create_held_out_outlier_sets,
    create_outlier_sets,
    read_ood_sets,
    read_split,
)
from benchmarks.detection.pyod_baseline import PyodBaseline
from benchmarks.resource_usage import measure_oddsift
from oddsift import Batch, Detector
from oddsift.artifacts.model_directory import read_model
from oddsift_trainer.calibration.calibrate import calibrate_model
from oddsift_trainer.config.preset_loader import load_training_config
from oddsift_trainer.families.pixel_autoencoder.critic import get_defect_term
from oddsift_trainer.train import train_model

MISLABELED_RECALL = "mislabeled"
UNLABELED_FPR = "false positives, unlabeled"
LABELED_FPR = "false positives, labeled"
WORST_CLASS_FPR = "false positives, worst class"


def run_mnist_study(options, report):
    training, test = read_split(options.mnist, "train"), read_split(options.mnist, "t10k")
    outlier_sets = create_outlier_sets(test, read_ood_sets(options))
    held_out_sets = create_held_out_outlier_sets(test)
    position_sets = {
        f"{name}, then centered": center_images(outlier_sets[name])
        for name in ("lower half erased", "rotated by 90 degrees", "mirrored 2, 4, 5, 7")
    }
    shifted_sets = {
        f"normal, shifted by {shift}": np.roll(test.images, shift, axis=(1, 2))
        for shift in product((-1, 0, 1), repeat=2)
        if any(shift)
    }
    predictors = {"oddsift": [], "PyOD": []}
    for seed in range(options.seeds):
        model, usage = _train_with_cli(options.mnist, options.preset, seed)
        print(
            f"seed {seed}: trained in {usage.seconds:.0f} s and {usage.peak_mb:.0f} MB", flush=True
        )
        if options.preset == "default":
            report.check_target("training time", usage.seconds, maximum=180)
            report.check_target("training memory", usage.peak_mb, maximum=2000)
        predictors["oddsift"].append(_create_predictor(model))
        predictors["PyOD"].append(PyodBaseline(training, Detector(model), 0.01, seed).flag_outliers)

    runs = {
        name: [_compute_metrics(predictor, test, outlier_sets) for predictor in seed_predictors]
        for name, seed_predictors in predictors.items()
    }
    report.print_percent_table("flagged, %", runs)
    for image_sets in (held_out_sets, position_sets, shifted_sets):
        columns = {
            name: [_compute_recalls(predictor, image_sets) for predictor in seed_predictors]
            for name, seed_predictors in predictors.items()
        }
        report.print_percent_table("flagged, %", columns)
    if options.preset != "default":  # Other presets have no targets.
        return
    for predictor in predictors["oddsift"]:
        rates = [predictor(images).mean() for images in shifted_sets.values()]
        report.check_target("FPR after a one-pixel shift", rates, maximum=0.05)
    for run in runs["oddsift"]:
        report.check_target("mean recall", run[MEAN_RECALL], minimum=0.94)
        report.check_target("lowest recall", min(run[name] for name in outlier_sets), minimum=0.7)
        report.check_target("recall of mislabeled images", run[MISLABELED_RECALL], minimum=0.97)
        report.check_target("FPR", [run[UNLABELED_FPR], run[LABELED_FPR]], 0.006, 0.015)
        report.check_target("FPR of the worst class", run[WORST_CLASS_FPR], maximum=0.025)


def run_false_positive_rate_study(options, report):
    """Split the training set randomly, so that calibration and test data share a distribution."""
    dataset = read_split(options.mnist, "train")
    outlier_sets = create_outlier_sets(read_split(options.mnist, "t10k"), read_ood_sets(options))
    runs_by_rate = {rate: [] for rate in (0.0001, 0.001, 0.01, 0.05)}
    for seed in range(options.seeds):
        indices = np.random.default_rng(seed).permutation(len(dataset.images))
        training, calibration, test = map(dataset.select_rows, np.split(indices, [20_000, 40_000]))
        model = train_model(*training, preset=options.preset, seed=seed)
        for rate, runs in runs_by_rate.items():
            calibrated = calibrate_model(model, [Batch(*calibration)], false_alarm_rate=rate)
            metrics = _compute_metrics(_create_predictor(calibrated), test, outlier_sets)
            runs.append({name: metrics[name] for name in (UNLABELED_FPR, LABELED_FPR, MEAN_RECALL)})
    columns = {f"{rate:.2%}": runs for rate, runs in runs_by_rate.items()}
    report.print_percent_table("target FPR", columns, decimals=3)
    for rate, runs in runs_by_rate.items():
        # The calibration sample and the test sample each contribute sampling variance.
        tolerance = norm.ppf(0.999) * np.sqrt(2 * rate / 20_000 / options.seeds)
        means = [np.mean([run[name] for run in runs]) for name in (UNLABELED_FPR, LABELED_FPR)]
        report.check_target(f"FPR at target {rate:g}", means, rate - tolerance, rate + tolerance)


def run_contamination_study(options, report):
    dataset, test = read_split(options.mnist, "train"), read_split(options.mnist, "t10k")
    outlier_sets = create_outlier_sets(test, read_ood_sets(options))
    # notMNIST has no training split, so a second Fashion-MNIST subset replaces it.
    fashion_images = read_split(options.fashion, "train").images
    ood_sets = {"fashion 1": fashion_images[:1000], "fashion 2": fashion_images[1000:2000]}
    runs = {}
    for seed in range(options.seeds):
        indices = np.random.default_rng(seed).permutation(len(dataset.images))
        clean, calibration = map(dataset.select_rows, np.split(indices, [50_000]))
        contaminated = contaminate_split(clean, ood_sets, 0.02, seed)
        repeated_defect = Split(clean.images.copy(), clean.labels)
        repeated_defect.images[::50, 14] = 255  # The same horizontal line in 2% of the images.
        clean_model, contaminated_model, repeated_defect_model = (
            train_model(*training, preset=options.preset, seed=seed)
            for training in (clean, contaminated, repeated_defect)
        )
        models = {
            "clean": calibrate_model(clean_model, [Batch(*calibration)]),
            "contaminated training": calibrate_model(contaminated_model, [Batch(*calibration)]),
            "contaminated training and calibration": contaminated_model,
            "the same, with `--trust-data`": calibrate_model(contaminated_model, trust_data=True),
            "repeated defect": calibrate_model(repeated_defect_model, [Batch(*calibration)]),
        }
        for name, model in models.items():
            metrics = _compute_metrics(_create_predictor(model), test, outlier_sets)
            runs.setdefault(name, []).append(metrics)
    report.print_percent_table("flagged, %", runs)
    run_pairs = zip(runs["clean"], runs["contaminated training"], strict=True)
    decreases = [before[MEAN_RECALL] - after[MEAN_RECALL] for before, after in run_pairs]
    report.check_target("decrease in mean recall", decreases, maximum=0.05)


def run_small_dataset_study(options, report):
    training, test = read_split(options.mnist, "train"), read_split(options.mnist, "t10k")
    outlier_sets = create_outlier_sets(test, read_ood_sets(options))
    columns = {"50 per class": [], "500 per class": [], "all, unlabeled": []}
    for seed in range(options.seeds):
        indices = np.random.default_rng(seed).permutation(len(training.images))
        models = []
        for images_per_class in (50, 500):
            indices_by_class = [
                indices[training.labels[indices] == label][:images_per_class] for label in range(10)
            ]
            subset = training.select_rows(np.concatenate(indices_by_class))
            models.append(train_model(*subset, preset=options.preset, seed=seed))
        models.append(train_model(training.images, preset=options.preset, seed=seed))
        for runs, model in zip(columns.values(), models, strict=True):
            predictor = _create_predictor(model)
            recalls = _compute_recalls(predictor, outlier_sets)
            runs.append({**recalls, UNLABELED_FPR: predictor(test.images).mean()})
    report.print_percent_table("flagged, %", columns)


def run_ablation_study(options, report):
    """Measure recall without the critic, and without each group of its synthetic defects."""
    training, test = read_split(options.mnist, "train"), read_split(options.mnist, "t10k")
    outlier_sets = create_outlier_sets(test, read_ood_sets(options))
    base_config = load_training_config(options.preset)

    def remove_term_and_defects(term):
        def remove_defects(section):
            counts = {
                name: count
                for name, count in section.damage.items()
                if get_defect_term(name) != term
            }
            return replace(section, damage=counts)

        critic = replace(base_config.critic, training=remove_defects(base_config.critic.training))
        centering = base_config.centering and remove_defects(base_config.centering)
        return replace(base_config.without_term(term), critic=critic, centering=centering)

    configs = {
        "no critic": base_config.without_term("odd_shape").without_term("odd_patch"),
        "no warps": remove_term_and_defects("odd_shape"),
        "no patches": remove_term_and_defects("odd_patch"),
    }
    held_out_sets, runs = create_held_out_outlier_sets(test), {}
    for name, config in configs.items():
        predictor = _create_predictor(train_model(*training, preset=config))
        recalls = _compute_recalls(predictor, outlier_sets)
        held_out_recall = _compute_recalls(predictor, held_out_sets)[MEAN_RECALL]
        runs[name] = [{**recalls, "mean recall, held-out sets": held_out_recall}]
    report.print_percent_table("flagged, %", runs)


def run_fashion_study(options, report):
    training, test = read_split(options.fashion, "train"), read_split(options.fashion, "t10k")
    ood_sets = {
        "MNIST": read_split(options.mnist, "t10k").images,
        "notMNIST": read_split(options.letters, "t10k").images,
    }
    outlier_sets = create_outlier_sets(test, ood_sets)
    del outlier_sets["mirrored 2, 4, 5, 7"]
    is_shoe = np.isin(test.labels, (5, 7, 9))  # Every shoe in the dataset points left.
    mirrored = test.images[..., ::-1]
    model = train_model(*training, preset=options.preset)
    baseline = PyodBaseline(training, Detector(model), 0.01, seed=0)
    predictors = {"oddsift": _create_predictor(model), "PyOD": baseline.flag_outliers}
    runs = {
        name: [
            {
                **_compute_metrics(predictor, test, outlier_sets),
                "mirrored clothes and bags": predictor(mirrored[~is_shoe]).mean(),
                "mirrored shoes": predictor(mirrored[is_shoe]).mean(),
            }
        ]
        for name, predictor in predictors.items()
    }
    report.print_percent_table("flagged on Fashion-MNIST, %", runs)


def _train_with_cli(mnist_directory, preset, seed):
    """Return the model that `oddsift train` writes, and the command's `ResourceUsage`."""
    input_path = mnist_directory / "train-images-idx3-ubyte.gz"
    with tempfile.TemporaryDirectory() as output_directory:
        usage = measure_oddsift(
            "train", "--out", output_directory, input_path, "--preset", preset, "--seed", seed
        )
        return read_model(output_directory), usage


def _create_predictor(model):
    """Return a function from images and optional labels to a boolean outlier mask."""
    detector = Detector(model)
    return lambda images, labels=None: detector.score(images, labels).outlier


def _compute_recalls(predictor, outlier_sets):
    recalls = {name: predictor(images).mean() for name, images in outlier_sets.items()}
    return {**recalls, MEAN_RECALL: np.mean([*recalls.values()])}


def _compute_metrics(predictor, normal, outlier_sets):
    images, labels = normal
    wrong_labels = (labels + np.random.default_rng(1).integers(1, 10, len(labels))) % 10
    unlabeled_flags, labeled_flags = predictor(images), predictor(images, labels)
    return {
        **_compute_recalls(predictor, outlier_sets),
        MISLABELED_RECALL: predictor(images, wrong_labels).mean(),
        UNLABELED_FPR: unlabeled_flags.mean(),
        LABELED_FPR: labeled_flags.mean(),
        WORST_CLASS_FPR: max(
            flags[labels == label].mean()
            for flags in (unlabeled_flags, labeled_flags)
            for label in range(10)
        ),
    }
