"""Reports the time and peak memory of `oddsift train`, and their growth with the image count."""

from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image, ImageChops

from benchmarks.camera.oddsift_model import get_preset_name, run_training

MAX_SECONDS_BY_PRESET = {"crop": 60, "photo": 300}
# The time limits apply up to this number of training images.
MAX_IMAGE_COUNT = 1000
MAX_PEAK_MB = 4000
COPY_COUNT, MAX_MEMORY_GROWTH = 10, 1.2


def write_shifted_copies(image_set, output_directory):
    """The shifts keep `train` from saving memory by discarding identical images."""
    for path in image_set.training_paths:
        directory = output_directory / path.parent.relative_to(image_set.directory / "train")
        directory.mkdir(parents=True, exist_ok=True)
        with Image.open(path) as image:
            for shift in range(COPY_COUNT):
                ImageChops.offset(image, shift).save(directory / f"{shift}-{path.name}")


def measure_enlarged_training(image_set, options):
    with TemporaryDirectory() as name:
        write_shifted_copies(image_set, Path(name, "train"))
        return run_training(Path(name, "train"), Path(name, "model"), options)


def run_study(image_set, detector, usage, options, report):
    """`usage` is None if the model was reused."""
    preset, image_count = get_preset_name(detector), len(image_set.training_paths)
    usage_by_image_count = {image_count: usage}
    if usage and image_count <= MAX_IMAGE_COUNT and preset in MAX_SECONDS_BY_PRESET:
        name = f"{image_set.name}: training seconds"
        report.check_target(name, usage.seconds, maximum=MAX_SECONDS_BY_PRESET[preset])
    if usage:
        report.check_target(f"{image_set.name}: peak MB", usage.peak_mb, maximum=MAX_PEAK_MB)
    if options.memory_growth:
        enlarged_usage = measure_enlarged_training(image_set, options)
        usage_by_image_count[COPY_COUNT * image_count] = enlarged_usage
        name = f"{image_set.name}: memory growth with {COPY_COUNT} times the images"
        report.check_target(name, enlarged_usage.peak_mb / usage.peak_mb, maximum=MAX_MEMORY_GROWTH)

    rows = {
        f"{count:,} images": [f"{value:,.0f}" for value in usage] if usage else ["model reused", ""]
        for count, usage in usage_by_image_count.items()
    }
    report.print_table(f"{image_set.name}, training `{preset}`", ("seconds", "peak RSS, MB"), rows)
