"""Runs one anomalib model in the peers' virtual environment, which doesn't contain oddsift.

The first line of stdin has the keyword arguments of `Peer`, in JSON. Each later line calls a
method, as [name, keyword arguments], and its result is one line of JSON on stdout.

Weights, layers, preprocessing and scoring are anomalib's defaults. The departures are:

- Both models are fitted to a random sample of the training images: at most 250 at an input size
  of 256 pixels, and 1,000 at 128.
- PatchCore's coreset has 8,000 patches, from 100,000 random candidates. The default is 10% of all
  patches, or 102,400 for 1,000 images: selecting them takes hours on a CPU, and the nearest
  neighbor search is 13 times as long.
- Timings use the fastest batch size and memory format, and omit the blur of PatchCore's anomaly
  map, which doesn't affect its score.
- The torch modules are called directly, with no Lightning trainer and no score normalization.
"""

import hashlib
import json
import sys
import time
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from anomalib.data.utils import read_image
from anomalib.models import Padim, Patchcore
from anomalib.models.components import KCenterGreedy
from safetensors.torch import load_file, save_file

SEED = 0
MAX_TRAINING_PIXELS = 250 * 256 * 256
CANDIDATE_COUNT, CORESET_SIZE = 100_000, 8_000
BATCH_SIZE = 8


class FastKCenterGreedy(KCenterGreedy):
    """anomalib's selection, with squared distances from a matrix product: 5 times as fast."""

    def update_distances(self, cluster_center):
        if self.min_distances is None:
            self.squared_norms = self.features.square().sum(1)
            self.min_distances = torch.full_like(self.squared_norms[:, None], torch.inf)
        distances = self.squared_norms + self.squared_norms[cluster_center]
        distances.addmv_(self.features, self.features[cluster_center], alpha=-2)
        self.min_distances = torch.minimum(self.min_distances, distances[:, None])


def fit_patchcore(model):
    patches = torch.vstack(model.embedding_store)
    model.embedding_store.clear()
    candidates = patches[torch.randperm(len(patches))[:CANDIDATE_COUNT]]
    sampling_ratio = min(1, CORESET_SIZE / len(candidates))
    model.memory_bank = FastKCenterGreedy(candidates, sampling_ratio).sample_coreset()


# Each entry has the class, the fitting function, and the prefixes of the fitted tensors' names.
MODELS = {
    "PatchCore": (Patchcore, fit_patchcore, ("memory_bank",)),
    "PaDiM": (Padim, lambda model: model.fit(), ("idx", "gaussian.")),
}


def hash_file(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:32]


def split_batches(items, batch_size):
    return [items[start : start + batch_size] for start in range(0, len(items), batch_size)]


class Peer:
    def __init__(self, name, training_paths, image_size, cache_directory, device, thread_count):
        torch.set_num_threads(thread_count)
        torch.manual_seed(SEED)
        torch.backends.cudnn.benchmark = True
        model_class, fit_model, fitted_prefixes = MODELS[name]
        self.name, self.device, self.warmed_up_settings = name, device, set()
        self.model = model_class(evaluator=False, visualizer=False).model.to(device)
        self.transform = model_class.configure_pre_processor((image_size, image_size)).transform

        indices = np.random.default_rng(SEED).permutation(len(training_paths))
        paths = [training_paths[i] for i in indices[: MAX_TRAINING_PIXELS // image_size**2]]
        settings = [version("anomalib"), version("timm"), SEED, CANDIDATE_COUNT, CORESET_SIZE]
        key = json.dumps([*settings, image_size, *map(hash_file, paths)])
        self.directory = Path(
            cache_directory, f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
        )
        self.directory.mkdir(parents=True, exist_ok=True)

        state_path = self.directory / "state.safetensors"
        if state_path.exists():
            self.model.load_state_dict(load_file(state_path), strict=False)
        else:
            self.model.train()  # In training mode, `forward` collects the embeddings.
            for batch in split_batches(paths, BATCH_SIZE):
                self.model(self.read_images(batch).to(device))
            fit_model(self.model)
            state = {
                tensor_name: tensor.contiguous()
                for tensor_name, tensor in self.model.state_dict().items()
                if tensor_name.startswith(fitted_prefixes)
            }
            save_file(state, partial_path := state_path.with_suffix(".partial"))
            partial_path.replace(state_path)
        self.model.eval()

    def read_images(self, paths):
        return torch.stack([self.transform(read_image(path, as_tensor=True)) for path in paths])

    @torch.inference_mode()
    def score_files(self, paths):
        """Return the path of each image's cached result: an .npz with `score` and `anomaly_map`."""
        result_paths = {path: self.directory / f"{hash_file(path)}.npz" for path in paths}
        uncached_paths = [path for path in paths if not result_paths[path].exists()]
        for batch in split_batches(uncached_paths, BATCH_SIZE):
            output = self.model(self.read_images(batch).to(self.device))
            scores, maps = output.pred_score.flatten().cpu(), output.anomaly_map[:, 0].cpu()
            for path, score, anomaly_map in zip(batch, scores, maps, strict=True):
                partial_path = result_paths[path].with_suffix(".partial.npz")
                np.savez(partial_path, score=score.numpy(), anomaly_map=anomaly_map.numpy())
                partial_path.replace(result_paths[path])
        return [str(result_paths[path]) for path in paths]

    @torch.inference_mode()
    def measure_rate(self, paths, from_files, batch_size, channels_last):
        """Return images per second. Unless `from_files`, decoding and resizing are not timed."""
        memory_format = torch.channels_last if channels_last else torch.contiguous_format
        self.model.feature_extractor.to(memory_format=memory_format)
        blur = self.model.anomaly_map_generator.blur
        if self.name == "PatchCore":
            self.model.anomaly_map_generator.blur = torch.nn.Identity()

        def score_batch(batch):
            images = self.read_images(batch) if from_files else batch
            # Copying the scores to the host synchronizes the device.
            self.model(images.to(self.device, memory_format=memory_format)).pred_score.cpu()

        batches = split_batches(paths if from_files else self.read_images(paths), batch_size)
        if (batch_size, channels_last) not in self.warmed_up_settings:
            score_batch(batches[0])  # The first call selects the kernels for this shape.
            self.warmed_up_settings.add((batch_size, channels_last))
        start_time = time.perf_counter()
        for batch in batches:
            score_batch(batch)
        seconds = time.perf_counter() - start_time
        self.model.anomaly_map_generator.blur = blur
        return len(paths) / seconds


def main():
    results = sys.stdout
    with redirect_stdout(sys.stderr):
        peer = Peer(**json.loads(sys.stdin.readline()))
        for line in sys.stdin:
            method_name, arguments = json.loads(line)
            print(json.dumps(getattr(peer, method_name)(**arguments)), file=results, flush=True)


if __name__ == "__main__":
    main()
