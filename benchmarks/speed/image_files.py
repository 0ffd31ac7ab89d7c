"""Compares `scan` on a directory of image files with a Pillow loop that only decodes them."""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.report import format_with_range
from benchmarks.resource_usage import measure_command
from oddsift.artifacts.model_directory import write_model

PILLOW_PROGRAM = """import os, sys
from PIL import Image
for directory, _, names in os.walk(sys.argv[1]):
    for name in names:
        with Image.open(os.path.join(directory, name)) as image:
            image.load()"""
READER_PROGRAM = """import sys
from pathlib import Path
from oddsift.readers.chunks import ReadRequest
from oddsift.readers.reader import read_chunks
from oddsift.artifacts.model_directory import read_model
request = ReadRequest(read_model(sys.argv[2]).manifest.input, None)
for _ in read_chunks([Path(sys.argv[1])], request):
    pass"""
FILES_PER_DIRECTORY = 10_000


def run_study(options, report):
    def create_enlarger(side_pixels, mode):
        shape = (side_pixels, side_pixels)
        return lambda digit: Image.fromarray(~digit).resize(shape).convert(mode)

    cases = {
        "30 PNGs, 28x28": (30, "png", Image.fromarray),
        "100,000 PNGs, 28x28": (100_000, "png", Image.fromarray),
        "500,000 PNGs, 28x28": (500_000, "png", Image.fromarray),
        "20,000 PNGs, 64x64, with centering": (20_000, "png", create_enlarger(64, "L")),
        "100 JPEGs, 3,500x3,500, with centering": (100, "jpg", create_enlarger(3500, "RGB")),
    }
    rows, speedups, scan_peaks_mb = {}, [], []
    for name, (file_count, suffix, create_image) in cases.items():
        with tempfile.TemporaryDirectory() as directory:
            image_directory, model_directory = Path(directory, "images"), Path(directory, "model")
            write_model(options.model, model_directory)
            digits = options.digits[: min(file_count // 20, 1000)]
            _write_image_files(image_directory, file_count, suffix, [*map(create_image, digits)])
            scan_options = ("--model", model_directory, "--format", "jsonl")
            commands = [
                [sys.executable, "-c", PILLOW_PROGRAM, image_directory],
                [sys.executable, "-c", READER_PROGRAM, image_directory, model_directory],
                [sys.executable, "-m", "oddsift_cli", "scan", image_directory, *scan_options],
            ]
            usages = [[*map(measure_command, commands)] for _ in range(options.rounds)]
        durations, peaks_mb = np.array(usages).T  # Each is (commands, rounds).
        pillow_seconds, _, scan_seconds = map(statistics.median, durations)
        speedups.append(pillow_seconds / scan_seconds)
        scan_peaks_mb.append(peaks_mb[2].max())
        rows[name] = [
            *(format_with_range(seconds, decimals=1) for seconds in durations),
            f"{speedups[-1]:.2f}",
            f"{scan_peaks_mb[-1]:.0f}",
        ]
    headings = ["Pillow loop", "reader only", "`scan`", "loop ÷ `scan`", "`scan`, MB"]
    report.print_table("seconds", headings, rows)
    report.check_target("speedup of `scan` over Pillow for 100,000 PNGs", speedups[1], minimum=2)
    memory_ratio = scan_peaks_mb[2] / scan_peaks_mb[1]
    report.check_target("memory of `scan`, 500,000 ÷ 100,000 PNGs", memory_ratio, maximum=1.05)


def _write_image_files(directory, file_count, suffix, images):
    """Cycle through `images`, writing separate files (not links) into subdirectories."""
    directory.mkdir()
    encoded_images = []
    for image in images:
        image.save(temporary_path := directory / f"sample.{suffix}")
        encoded_images.append(temporary_path.read_bytes())
        temporary_path.unlink()
    for index in range(file_count):
        subdirectory = directory / f"part-{index // FILES_PER_DIRECTORY}"
        subdirectory.mkdir(exist_ok=True)
        (subdirectory / f"{index}.{suffix}").write_bytes(encoded_images[index % len(images)])
