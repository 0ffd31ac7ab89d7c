"""Measures detection quality, with PyOD as the baseline. Exits with 1 if a target is missed."""

import argparse
from pathlib import Path

from benchmarks.detection import data, drift, novelty, presets, recall, scans, tables
from benchmarks.report import run_studies

STUDIES = {
    "recall": recall.run_mnist_study,
    "rates": recall.run_false_positive_rate_study,
    "contamination": recall.run_contamination_study,
    "small": recall.run_small_dataset_study,
    "ablation": recall.run_ablation_study,
    "fashion": recall.run_fashion_study,
    "scans": scans.run_study,
    "drift": drift.run_study,
    "tables": tables.run_study,
    "presets": presets.run_presets_study,
    "variants": presets.run_variants_study,
    "one-class": novelty.run_one_class_study,
    "leave-one-out": novelty.run_leave_one_out_study,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)} (default: all)")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--mnist", type=Path, default=data.DATA_DIRECTORY / "mnist")
    parser.add_argument("--letters", type=Path, default=data.DATA_DIRECTORY / "notmnist")
    parser.add_argument("--fashion", type=Path, default=data.DEBIAN_FASHION_DIRECTORY)
    parser.add_argument("--handwriting", type=Path, default=data.DATA_DIRECTORY / "digits32")
    parser.add_argument("--presets", nargs="+", help="for the `presets` study (default: all)")
    parser.add_argument(
        "--keep", type=Path, help="output directory for the models of `presets` and `variants`"
    )
    run_studies(STUDIES, parser.parse_args(), parser)


if __name__ == "__main__":
    main()
