"""Compares oddsift with anomalib's PatchCore and PaDiM on camera images.

Exits with 1 if a target is missed. Sets named meters, tiles and boards have additional targets.
"""

import argparse
import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.camera import detection, faults, known_defects, speed, training_cost
from benchmarks.camera.image_set import ImageSet
from benchmarks.camera.oddsift_model import load_or_train_detector
from benchmarks.camera.peers import MALLOC_THRESHOLD_BYTES, PEER_NAMES, start_peer
from benchmarks.report import Report
from oddsift.utils.allocator import set_malloc_thresholds
from oddsift.utils.cores import get_usable_core_count

CACHE_DIRECTORY = Path(__file__).resolve().parents[2] / ".cache"


def parse_count(text):
    if (count := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{count} is below the minimum of 1")
    return count


def create_parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.camera", description=__doc__)
    parser.add_argument(
        "sets",
        nargs="+",
        type=Path,
        metavar="SET_DIRECTORY",
        help="has train/, normal/, anomalous/, and optionally masks/ with the names of anomalous/",
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--preset", help="default: the one that `train` selects")
    parser.add_argument(
        "--models",
        type=Path,
        metavar="DIRECTORY",
        help="reuse DIRECTORY/SET_NAME as the set's model if it exists, else train into it",
    )
    parser.add_argument(
        "--peers", nargs="*", choices=PEER_NAMES, default=PEER_NAMES, help="default: both"
    )
    parser.add_argument(
        "--peer-python", type=Path, default=CACHE_DIRECTORY / "anomalib" / "bin" / "python"
    )
    parser.add_argument(
        "--cache-directory",
        type=Path,
        default=CACHE_DIRECTORY / "camera",
        help="for the peers' fitted state and scores",
    )
    parser.add_argument(
        "--peer-images",
        type=parse_count,
        metavar="N",
        help="compare with the peers on at most N normal and N anomalous images (default: all)",
    )
    parser.add_argument("--no-speed", action="store_true", help="omit the scoring rates")
    parser.add_argument("--rounds", type=parse_count, default=3)
    parser.add_argument(
        "--timed-images",
        type=parse_count,
        metavar="N",
        help=f"default: {speed.CPU_IMAGE_COUNT} on a CPU, {speed.GPU_IMAGE_COUNT} on a GPU",
    )
    parser.add_argument(
        "--threads", type=parse_count, default=get_usable_core_count(), help="for scoring"
    )
    parser.add_argument(
        "--known-defects",
        action="store_true",
        help="measure the gain from 10 and 50 `--outliers`: two more trainings per fold",
    )
    parser.add_argument("--known-defect-folds", type=int, choices=(1, 2), default=2)
    parser.add_argument(
        "--memory-growth",
        action="store_true",
        help=f"also train on {training_cost.COPY_COUNT} shifted copies of each image",
    )
    return parser


def read_image_sets(options):
    """Raise ValueError for invalid options, before any training starts."""
    image_sets = [ImageSet.from_directory(directory) for directory in options.sets]
    names = [image_set.name for image_set in image_sets]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"{names.count(name)} set directories are named {name}; expected 1")
        if options.memory_growth and (options.models / name).exists():
            raise ValueError(
                f"--memory-growth requires training, but {options.models / name} exists"
            )
    if options.peers and not options.peer_python.exists():
        raise ValueError(
            f"--peer-python {options.peer_python} doesn't exist: create it with `make camera`, "
            "or pass --peers with no names"
        )
    return image_sets


def run_studies(image_set, options, report):
    detector, usage = load_or_train_detector(image_set, options)
    training_cost.run_study(image_set, detector, usage, options, report)
    with ExitStack() as stack:
        peers = [
            stack.enter_context(start_peer(name, image_set, options)) for name in options.peers
        ]
        detection.run_study(image_set, detector, peers, options, report)
        if not options.no_speed:
            speed.run_study(image_set, detector, peers, options, report)
    faults.run_study(image_set, detector, report)
    if options.known_defects:
        known_defects.run_study(image_set, detector, options, report)


def main():
    parser, report = create_parser(), Report()
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    set_malloc_thresholds(MALLOC_THRESHOLD_BYTES, MALLOC_THRESHOLD_BYTES)
    with TemporaryDirectory() as temporary_directory:
        options.models = options.models or Path(temporary_directory)
        try:
            image_sets = read_image_sets(options)
        except ValueError as error:
            parser.error(str(error))
        for image_set in image_sets:
            try:
                run_studies(image_set, options, report)
            except subprocess.CalledProcessError as error:
                # The other sets are still measured.
                report.missed_targets.append(f"{image_set.name}: {error}")
    report.exit_with_status()


if __name__ == "__main__":
    main()
