"""Reads the datasets, and derives sets of outliers from their images."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from oddsift.readers.image_sets import find_image_sets

DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data"
DEBIAN_FASHION_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")
MEAN_RECALL = "**mean recall**"


class Split(NamedTuple):
    images: np.ndarray
    labels: np.ndarray

    def select_rows(self, indices):
        return Split(self.images[indices], self.labels[indices])


def read_split(directory, name):
    (image_set,) = find_image_sets(directory / f"{name}-images-idx3-ubyte.gz")
    return Split(image_set.images.read_array(), image_set.labels.read_array().astype(np.int64))


def read_ood_sets(options):
    """Return the test images of two datasets that are out of distribution (OOD) for MNIST."""
    return {
        "Fashion-MNIST": read_split(options.fashion, "t10k").images,
        "notMNIST": read_split(options.letters, "t10k").images,
    }


def create_outlier_sets(normal, ood_sets):
    """Return the twelve main outlier sets: the two `ood_sets`, and ten corruptions of `normal`."""
    images, rng = normal.images, np.random.default_rng(0)
    row, column = np.indices(images.shape[1:])
    outlier_sets = {
        **ood_sets,
        "blank": 255 * (rng.random((500, *images.shape[1:])) < 0.002),
        "at 30% brightness": 0.3 * images,
        "lower half erased": images * (row < 14),
        "8x8 occlusion": np.where((abs(row - 13.5) < 4) & (abs(column - 13.5) < 4), 255, images),
        "horizontal line": np.where(row == 14, 255, images),
        "2% white pixels": np.where(rng.random(images.shape) < 0.02, 255, images),
        "rotated by 90 degrees": np.rot90(images, axes=(1, 2)),
        "mirrored 2, 4, 5, 7": images[np.isin(normal.labels, (2, 4, 5, 7))][..., ::-1],
        "two overlaid": np.maximum(images, np.roll(images, 1, axis=0)),
        "shifted by 5 pixels": np.roll(images, (5, 5), axis=(1, 2)),
    }
    return _convert_to_uint8(outlier_sets)


def create_held_out_outlier_sets(normal):
    """Return corruptions that were used neither for training nor for tuning the presets."""
    images, rng = normal.images, np.random.default_rng(1)
    floats = images.astype(np.float32)
    row, column = np.indices(images.shape[1:])
    quadrants = images.reshape(-1, 2, 14, 2, 14)
    outlier_sets = {
        "inverted": 255 - images,
        "eroded": ndimage.grey_erosion(images, (1, 2, 2)),
        "horizontal blur": ndimage.uniform_filter1d(floats, 7, axis=2),
        "zoomed by 1.4": ndimage.zoom(floats, (1, 40 / 28, 40 / 28), order=1)[:, 6:34, 6:34],
        "scaled to half height": np.pad(images[:, ::2], ((0, 0), (7, 7), (0, 0))),
        "left third erased": images * (column > 11),
        "quadrants swapped": quadrants[:, ::-1, :, ::-1].reshape(images.shape),
        "rows jittered": np.take_along_axis(
            images, (column + rng.integers(-3, 4, (len(images), 28, 1))) % 28, axis=2
        ),
        "40% of pixels dropped": images * (rng.random(images.shape) > 0.4),
        "diagonal scratch": np.where(row + column == 27, 255, images),
        "frame": np.where(np.minimum(row % 27, column % 27) == 0, 255, images),
        "shadow gradient": np.maximum(images, 4 * column),
        "transposed": images[normal.labels > 1].swapaxes(1, 2),
        "halves of two images": np.where(row < 14, images, np.roll(images, 1, axis=0)),
    }
    return _convert_to_uint8(outlier_sets)


def center_images(images):
    """Move each center of mass to (14, 14) as in MNIST, so that position reveals no outlier."""
    centers = (ndimage.center_of_mass(image + 1e-9) for image in images)
    shifts = (np.round(14 - np.array(center)).astype(int) for center in centers)
    return np.stack(
        [np.roll(image, shift, (0, 1)) for image, shift in zip(images, shifts, strict=True)]
    )


def contaminate_split(training, ood_sets, fraction, seed):
    """Replace `fraction` of the images, equally from each outlier set. Labels are unchanged."""
    images, rng = training.images.copy(), np.random.default_rng(seed)
    shuffled_indices = rng.permutation(len(images))
    names = list(create_outlier_sets(training.select_rows([0]), ood_sets))
    count_per_set = round(fraction * len(images) / len(names))
    for name, candidates in zip(names, np.array_split(shuffled_indices, len(names)), strict=True):
        if name.startswith("mirrored"):
            candidates = candidates[np.isin(training.labels[candidates], (2, 4, 5, 7))]
        indices = candidates[:count_per_set]
        outliers = create_outlier_sets(training.select_rows(indices), ood_sets)[name]
        images[indices] = outliers[:count_per_set]
    return Split(images, training.labels)


def _convert_to_uint8(image_sets):
    return {name: np.clip(images, 0, 255).astype(np.uint8) for name, images in image_sets.items()}
