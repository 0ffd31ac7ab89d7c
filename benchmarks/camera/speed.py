"""Measures the scoring rates of oddsift and the peers in alternation, on the same images."""

from functools import partial
from itertools import cycle, islice

import numpy as np

from benchmarks.camera import oddsift_model
from benchmarks.camera.image_set import sample_paths
from benchmarks.report import format_with_range
from benchmarks.speed.comparison import compute_median_ratio, measure_interleaved

# These apply on a CPU.
MIN_PATCHCORE_RATIO_BY_SET = {"tiles": 5}
MIN_ARRAY_RATE_BY_SET = {"meters": 5000}
CPU_IMAGE_COUNT, GPU_IMAGE_COUNT = 32, 512
FROM_FILES_BY_SOURCE = {"files": True, "resized arrays": False}


def run_study(image_set, detector, peers, options, report):
    is_cpu = options.device == "cpu"
    image_count = options.timed_images or (CPU_IMAGE_COUNT if is_cpu else GPU_IMAGE_COUNT)
    paths = list(islice(cycle(sample_paths(image_set.test_paths, image_count)), image_count))
    measurements = {"oddsift": partial(oddsift_model.measure_rate, detector, paths)}
    descriptions = {"oddsift": "x".join(map(str, detector.manifest.input.shape[1::-1]))}
    for peer in peers:
        settings = peer.select_fastest_settings(paths)
        measurements[peer.name] = partial(peer.measure_rate, paths, **settings)
        descriptions[peer.name] = (
            f"{peer.image_size}x{peer.image_size}, batch size {settings['batch_size']}"
            + (", channels last" if settings["channels_last"] else "")
        )

    rows = {}
    for source, from_files in FROM_FILES_BY_SOURCE.items():
        systems = {
            name: {f"images/s from {source}": partial(measure_rate, from_files)}
            for name, measure_rate in measurements.items()
        }
        rates = measure_interleaved(systems, options.rounds)
        for name, description in descriptions.items():
            rows.setdefault(f"{name}, {description}", []).append(format_with_range(rates[name], 1))
        for peer in peers:
            ratio = compute_median_ratio(rates, "oddsift", peer.name)
            rows.setdefault(f"oddsift ÷ {peer.name}", []).append(f"{ratio:.1f}")
            if is_cpu and peer.name == "PatchCore":
                minimum = MIN_PATCHCORE_RATIO_BY_SET.get(image_set.name, 0)
                name = f"{image_set.name}: ratio to PatchCore's rate from {source}"
                report.check_target(name, ratio, minimum)
        if is_cpu and not from_files:
            minimum = MIN_ARRAY_RATE_BY_SET.get(image_set.name, 0)
            name = f"{image_set.name}: images/s from {source}"
            report.check_target(name, np.median(rates["oddsift"]), minimum)
    title = f"{image_set.name}, images/s on {options.device}, thread count {options.threads}"
    report.print_table(title, [f"from {source}" for source in FROM_FILES_BY_SOURCE], rows)
