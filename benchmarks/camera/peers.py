"""Starts anomalib_peer.py in the peers' virtual environment, and calls its methods."""

import json
import math
import os
import subprocess
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.camera.metrics import Prediction

PEER_NAMES = ("PaDiM", "PatchCore")
DEFAULT_IMAGE_SIZE, SMALL_IMAGE_SIZE = 256, 128
CPU_BATCH_SIZES, GPU_BATCH_SIZES = (1, 8, 32), (32, 128)
# For every system. glibc otherwise maps and zeroes the large activations again for each batch.
MALLOC_THRESHOLD_BYTES = 1 << 30

# A peer's speed depends only on its input size, so all sets of that size share one tuning.
_fastest_settings = {}


class PeerClient:
    def __init__(self, name, process, image_size, device):
        self.name, self.process, self.image_size, self.device = name, process, image_size, device

    def send_message(self, message):
        print(json.dumps(message, default=str), file=self.process.stdin, flush=True)

    def call_method(self, method_name, **arguments):
        self.send_message([method_name, arguments])
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"{self.name} exited with {self.process.wait()} in {method_name}")
        return json.loads(line)

    def predict_files(self, paths):
        predictions = {}
        for path, result_path in zip(
            paths, self.call_method("score_files", paths=paths), strict=True
        ):
            with np.load(result_path) as result:
                predictions[path] = Prediction(float(result["score"]), result["anomaly_map"])
        return predictions

    def measure_rate(self, paths, from_files, batch_size, channels_last):
        # A partial batch would have a shape that the warm-up didn't cover.
        image_count = math.ceil(len(paths) / batch_size) * batch_size
        return self.call_method(
            "measure_rate",
            paths=list(islice(cycle(paths), image_count)),
            from_files=from_files,
            batch_size=batch_size,
            channels_last=channels_last,
        )

    def select_fastest_settings(self, paths):
        """Return the `batch_size` and `channels_last` for `measure_rate`."""
        key = self.name, self.image_size
        if key not in _fastest_settings:
            candidates = [
                {"batch_size": batch_size, "channels_last": channels_last}
                for batch_size in (CPU_BATCH_SIZES if self.device == "cpu" else GPU_BATCH_SIZES)
                for channels_last in (False, True)
            ]
            tuning_paths = paths[: math.ceil(len(paths) / 4)]
            _fastest_settings[key] = max(
                candidates, key=lambda settings: self.measure_rate(tuning_paths, False, **settings)
            )
        return _fastest_settings[key]


def select_image_size(paths):
    """Return `SMALL_IMAGE_SIZE` if the median image's longer side is at most that."""
    longer_sides = []
    for path in paths:
        with Image.open(path) as image:
            longer_sides.append(max(image.size))
    return SMALL_IMAGE_SIZE if np.median(longer_sides) <= SMALL_IMAGE_SIZE else DEFAULT_IMAGE_SIZE


@contextmanager
def start_peer(name, image_set, options):
    image_size = select_image_size(image_set.training_paths)
    environment = {
        **os.environ,
        "MALLOC_MMAP_THRESHOLD_": str(MALLOC_THRESHOLD_BYTES),
        "MALLOC_TRIM_THRESHOLD_": str(MALLOC_THRESHOLD_BYTES),
        "PYTHONWARNINGS": "ignore::FutureWarning",
    }
    with subprocess.Popen(
        [options.peer_python, "-P", Path(__file__).with_name("anomalib_peer.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=environment,
    ) as process:
        peer = PeerClient(name, process, image_size, options.device)
        peer.send_message(
            {
                "name": name,
                "training_paths": image_set.training_paths,
                "image_size": image_size,
                "cache_directory": options.cache_directory,
                "device": options.device,
                "thread_count": options.threads,
            }
        )
        try:
            peer.predict_files([])  # This waits for the fit, so that two fits don't compete.
            yield peer
        except BaseException:
            process.kill()  # It may be in a call that takes minutes.
            raise
