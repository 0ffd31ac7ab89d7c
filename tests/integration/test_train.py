"""Training through the library."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from oddsift import Detector
from oddsift_trainer.train import train_model
from support import generate_blobs


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_new_data_is_flagged_at_the_target_rate(rate):
    detector = Detector(train_model(*generate_blobs(50_000, 0), false_alarm_rate=rate, epochs=1))
    images, classes = generate_blobs(100_000, 1)
    for claims in (classes, None):
        assert detector.score(images, claims).outlier.mean() == pytest.approx(rate, rel=0.3)


def test_small_classes_share_a_threshold_and_large_ones_have_their_own(caplog):
    images, classes = generate_blobs(8000, 0)
    images[:300, :, :2] = 1
    images[300:600, :, 4:] = 1
    classes[:300], classes[300:600] = 2, 3
    with caplog.at_level("INFO"):
        pairs = train_model(images, classes, epochs=5).manifest.thresholds
    assert pairs[2] == pairs[3]
    assert len({pairs[0], pairs[1], pairs[2]}) == 3
    assert "2 of 4 classes" in caplog.text


def test_with_too_few_images_the_default_rate_is_the_lowest_they_support(caplog):
    assert train_model(*generate_blobs(100, 0), epochs=1).manifest.false_alarm_rate == 0.048
    assert "4.8%, the lowest that 20 held-out images support" in caplog.text


def test_fifty_images_a_class_give_a_usable_model(sample, digits, labels, clothes):
    images, claims = sample["train_images"], sample["train_labels"]
    indices = np.concatenate([np.flatnonzero(claims == label)[:50] for label in range(10)])
    detector = Detector(train_model(images[indices], claims[indices], trust_data=True))
    assert detector.score(digits).outlier.mean() < 0.04
    assert detector.score(clothes).outlier.mean() > 0.8
    assert detector.score(digits, (labels + 3) % 10).outlier.mean() > 0.3


@pytest.mark.parametrize(("label", "name"), [(None, "all"), (0, 0)])
def test_no_labels_or_one_class_train_one_autoencoder(label, name):
    images, classes = generate_blobs(2000, 0)
    normal = images[classes == 0]
    model = train_model(normal, None if label is None else [label] * len(normal), epochs=10)
    assert model.manifest.classes == (name,)
    assert Detector(model).score(images[classes == 1]).outlier.mean() > 0.95


def test_the_accurate_preset_separates_one_digit_from_the_others(sample, digits, labels):
    threes = sample["train_images"][sample["train_labels"] == 3]
    scores = Detector(train_model(threes, preset="accurate", epochs=100, trust_data=True)).score(
        digits
    )
    assert roc_auc_score(labels != 3, scores.score) > 0.92


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 2, 3)])
@pytest.mark.parametrize("value", [0, 90])
def test_identical_images_of_any_shape_pass_and_others_do_not(shape, value):
    images = np.full((600, *shape), value, np.uint8)
    detector = Detector(train_model(images, epochs=5))
    assert not detector.score(images).outlier.any()
    assert detector.score(images + 120).outlier.all()


def test_a_light_background_gives_the_same_scores_as_a_dark_one(sample, digits):
    images, labels = sample["train_images"][:1000], sample["train_labels"][:1000]
    on_black, on_white = (
        Detector(train_model(data, labels, epochs=5, device="cpu"), "cpu")
        for data in (images, ~images)
    )
    assert on_white.manifest.input.background == "light"
    expected = on_black.score(digits).score
    np.testing.assert_array_equal(on_white.score(~digits).score, expected)
    np.testing.assert_allclose(on_white.score(~digits / 255).score, expected, rtol=1e-3)
