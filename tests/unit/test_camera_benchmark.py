"""The metrics and data splits of `benchmarks.camera`."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks.camera.image_set import ImageSet, sample_paths
from benchmarks.camera.known_defects import split_defects
from benchmarks.camera.metrics import Prediction, compute_auroc, compute_ranking_metrics


def write_image_set(directory, mask_value=255):
    """The mask covers the top half of an image that is 16 wide and 32 high."""
    mask = np.zeros((32, 16), np.uint8)
    mask[:16] = mask_value
    for name in ("train/0.jpg", "normal/0.jpg", "anomalous/crack/0.jpg", "masks/crack/0.png"):
        (directory / name).parent.mkdir(parents=True)
        Image.fromarray(mask).save(directory / name)


def test_auroc_equals_scikit_learns_with_tied_scores():
    rng = np.random.default_rng(0)
    negatives, positives = rng.integers(0, 8, 200), rng.integers(3, 10, 50)
    expected = roc_auc_score([0] * 200 + [1] * 50, [*negatives, *positives])
    assert compute_auroc(negatives, positives) == pytest.approx(expected)


@pytest.mark.parametrize("mask_value", [1, 255])
def test_pixel_auroc_aligns_maps_with_masks_and_includes_normal_images(tmp_path, mask_value):
    write_image_set(tmp_path, mask_value)
    image_set = ImageSet.from_directory(tmp_path)
    anomaly_map = np.zeros((8, 8))
    anomaly_map[:4] = 1
    predictions = {
        image_set.normal_paths[0]: Prediction(0.5, np.full((8, 8), 2)),
        image_set.anomalous_paths[0]: Prediction(3, anomaly_map),
    }
    # The defect outranks the rest of its own image, which is a third of the negative pixels.
    expected = {"AUROC": 1, "recall at 1%": 1, "pixel AUROC": 1 / 3}
    assert compute_ranking_metrics(image_set, predictions) == pytest.approx(expected)


def test_a_missing_mask_is_an_error(tmp_path):
    write_image_set(tmp_path)
    (tmp_path / "masks/crack/0.png").rename(tmp_path / "masks/0.png")
    with pytest.raises(ValueError, match=r"0\.jpg has no mask"):
        ImageSet.from_directory(tmp_path)


def test_a_sample_includes_every_smaller_sample():
    paths = list(range(100))
    assert set(sample_paths(paths, 10)) < set(sample_paths(paths, 50)) < set(paths)


def test_known_defects_are_evaluated_on_other_kinds_without_near_duplicates():
    crack_0, crack_1, hole_0, hole_1 = paths = [
        Path(name) for name in ("crack/0", "crack/1", "hole/0", "hole/1")
    ]
    assert split_defects(paths, groups=[0, 1, 1, 3]) == [
        ([crack_0, crack_1], [hole_1]),
        ([hole_0, hole_1], [crack_0]),
    ]


def test_known_defects_of_one_kind_are_halved_in_name_order():
    paths = [Path(f"{index}.png") for index in range(4)]
    assert split_defects(paths, range(4)) == [(paths[:2], paths[2:]), (paths[2:], paths[:2])]
