import numpy as np
import pytest

from oddsift import Batch, Detector
from oddsift_trainer.calibration.calibrate import calibrate_model
from oddsift_trainer.train import train_model
from support import generate_blobs


def test_outliers_in_the_training_set_are_still_flagged(sample, digits, clothes, caplog):
    images = sample["train_images"].copy()
    images[::80], unseen = clothes[:150], clothes[150:]
    detector = Detector(train_model(images, sample["train_labels"], epochs=25))
    assert detector.score(unseen).outlier.mean() > 0.9
    assert detector.score(digits).outlier.mean() < 0.025
    assert "--trust-data" in caplog.text


def test_outliers_in_calibration_data_do_not_raise_the_thresholds(model, digits, clothes):
    contaminated = np.concatenate([digits, digits[:40] // 8])
    filtered, unfiltered = (
        Detector(calibrate_model(model, [Batch(contaminated)], trust_data=trust))
        for trust in (None, True)
    )
    assert filtered.score(clothes).outlier.mean() > 0.9
    assert unfiltered.score(clothes).outlier.mean() < filtered.score(clothes).outlier.mean()
    assert unfiltered.score(contaminated).outlier.mean() <= 0.01


@pytest.mark.parametrize("gray_level", [0, 255])
def test_empty_pages_in_one_class_do_not_raise_its_threshold(model, digits, clothes, gray_level):
    pages = np.full((50, 28, 28), gray_level, np.uint8)
    detector = Detector(calibrate_model(model, [Batch(np.concatenate([digits, pages]))]))
    assert detector.score(pages).outlier.all()
    assert detector.score(clothes).outlier.mean() > 0.9


def test_empty_pages_among_unlabeled_training_images_are_not_normal(sample, digits, clothes):
    images = sample["train_images"][:4000].copy()
    images[::50] = 0
    detector = Detector(train_model(images, epochs=25))
    assert detector.score(images[0]).outlier.all()
    assert detector.score(clothes).outlier.mean() > 0.9
    assert detector.score(digits).outlier.mean() < 0.025


def test_clean_data_loses_no_image(model):
    assert model.manifest.training["left_out_images"] == 0


def test_a_rare_variant_of_one_class_keeps_the_rate_unless_trust_data_is_false(caplog):
    caplog.set_level("INFO")
    images, classes = generate_blobs(60_000, 0)
    images[np.flatnonzero(classes == 0)[::25], 3:, :2] = 1
    model = train_model(images[:10_000], classes[:10_000], epochs=5, trust_data=False)
    assert Detector(model).score(images[10_000:]).outlier.mean() > 0.025
    model = train_model(images[:10_000], classes[:10_000], epochs=5)
    assert Detector(model).score(images[10_000:]).outlier.mean() == pytest.approx(0.01, abs=0.005)
    assert "--no-trust-data" in caplog.text
