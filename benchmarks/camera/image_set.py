"""A set directory: train/, normal/, anomalous/, and optionally masks/, which mirrors anomalous/."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

SEED = 0


@dataclass(frozen=True)
class ImageSet:
    directory: Path
    training_paths: list[Path]
    normal_paths: list[Path]
    anomalous_paths: list[Path]
    mask_paths: dict[Path, Path]
    """The mask of each anomalous image. Empty if the set has no masks/."""

    @classmethod
    def from_directory(cls, directory):
        directory = Path(directory).resolve()
        splits = [list_images(directory / name) for name in ("train", "normal", "anomalous")]
        return cls(directory, *splits, match_masks(directory, splits[-1]))

    @property
    def name(self):
        return self.directory.name

    @property
    def test_paths(self):
        return self.normal_paths + self.anomalous_paths

    def limit_test_images(self, max_count):
        """Return the set with at most `max_count` normal and `max_count` anomalous images."""
        return replace(
            self,
            normal_paths=sample_paths(self.normal_paths, max_count),
            anomalous_paths=sample_paths(self.anomalous_paths, max_count),
        )


def list_images(directory):
    suffixes = Image.registered_extensions()
    if paths := sorted(path for path in directory.rglob("*") if path.suffix.lower() in suffixes):
        return paths
    raise ValueError(f"{directory} is missing, or has no image files")


def match_masks(directory, anomalous_paths):
    if not (mask_directory := directory / "masks").exists():
        return {}
    masks_by_stem = {path.with_suffix(""): path for path in list_images(mask_directory)}
    mask_paths = {}
    for path in anomalous_paths:
        stem = mask_directory / path.relative_to(directory / "anomalous").with_suffix("")
        if stem not in masks_by_stem:
            raise ValueError(f"{path} has no mask; expected an image file at {stem}.*")
        mask_paths[path] = masks_by_stem[stem]
    return mask_paths


def sample_paths(paths, max_count):
    """Return a random sample, in the order of `paths`. It includes every smaller sample."""
    indices = np.random.default_rng(SEED).permutation(len(paths))[:max_count]
    return [paths[index] for index in sorted(indices)]
