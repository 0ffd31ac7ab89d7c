"""The packaged MNIST sample, and the synthetic outliers that the demo injects into it."""

from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsift.schema.images import Pixels
from oddsift.schema.labels import UNLABELED

NORMAL, _WRONG_LABEL = "normal", "wrong label"
OUTLIER_KINDS = (_WRONG_LABEL, "clothes", "faded", "torn", "scratched", "speckled", "sideways")
_OUTLIERS_PER_KIND = 20


@dataclass(frozen=True)
class DemoSet:
    """Unseen digits and outliers, shuffled together."""

    images: Pixels
    labels: NDArray[np.int64]
    kinds: NDArray[np.str_]


def load_sample() -> dict[str, NDArray[Any]]:
    with (resources.files("oddsift_cli.demo") / "sample.npz").open("rb") as file:
        return dict(np.load(file))


def _corrupt_images(kind: str, digits: Pixels, clothes: Pixels, rng: np.random.Generator) -> Pixels:
    row, column = np.indices(digits.shape[1:])
    match kind:
        case "clothes":
            return rng.choice(clothes, len(digits), replace=len(digits) > len(clothes))
        case "faded":
            return digits // 4
        case "torn":
            return np.where(row + column < 27, digits, 0)
        case "scratched":
            return np.where(row == column, 255, digits)
        case "speckled":
            return np.where(rng.random(digits.shape) < 0.03, 255, digits)
        case "sideways":
            return np.rot90(digits, -1, (1, 2))
    return digits


def create_demo_set(sample: dict[str, NDArray[Any]]) -> DemoSet:
    rng = np.random.default_rng(0)
    image_count, outlier_kinds = len(sample["test_images"]), OUTLIER_KINDS * _OUTLIERS_PER_KIND
    kinds = np.array([*outlier_kinds, *[NORMAL] * (image_count - len(outlier_kinds))])
    return inject_outliers(sample, np.arange(image_count), rng.permutation(kinds), rng)


def inject_outliers(
    sample: dict[str, NDArray[Any]],
    indices: NDArray[np.integer],
    kinds: NDArray[np.str_],
    rng: np.random.Generator,
) -> DemoSet:
    """Return the test digits at `indices`, each corrupted as its entry in `kinds` specifies."""
    images, labels = sample["test_images"][indices], sample["test_labels"][indices].astype(np.int64)
    for kind in OUTLIER_KINDS:
        mask = kinds == kind
        images[mask] = _corrupt_images(kind, images[mask], sample["clothes_images"], rng)
    # Half of the normal digits are labeled. Corrupted digits are unlabeled, the harder case.
    claimed = np.where((kinds == NORMAL) & (rng.random(len(kinds)) < 0.5), labels, UNLABELED)
    wrong_labels = (labels + rng.integers(1, 10, len(labels))) % 10
    return DemoSet(images, np.where(kinds == _WRONG_LABEL, wrong_labels, claimed), kinds)
