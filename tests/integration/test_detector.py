import hashlib

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from oddsift import Detector, ModelError
from oddsift.artifacts.weights import decode_weights, encode_weights
from oddsift.models.components import routed_model
from oddsift.schema.stored_model import StoredModel
from oddsift_trainer.data.augmentations import SYNTHETIC_DEFECTS, jitter_images
from oddsift_trainer.data.random_generator import RandomGenerator
from support import assert_same_verdicts


def test_normal_digits_are_flagged_at_about_the_target_rate(detector, digits, labels):
    routed = detector.score(digits)
    assert (routed.label == labels).mean() > 0.93
    assert 0.003 < routed.outlier.mean() < 0.02
    assert 0.003 < detector.score(digits, labels).outlier.mean() < 0.02


def test_outliers_with_low_mse_are_flagged(detector, digits, labels, clothes):
    assert detector.score(np.zeros((28, 28), np.uint8)).outlier[0]
    assert detector.score(digits // 4).outlier.mean() > 0.9
    assert detector.score(clothes).outlier.mean() > 0.9
    assert detector.score(digits, (labels + 3) % 10).outlier.mean() > 0.85


def test_a_score_does_not_depend_on_its_batch(detector, digits):
    expected = detector.score(digits).score
    order = np.random.default_rng(0).permutation(len(digits))
    np.testing.assert_array_equal(detector.score(digits[order]).score, expected[order])
    repeated = detector.score(np.concatenate([digits] * 3)).score
    np.testing.assert_array_equal(repeated, np.tile(expected, 3))
    for batch_size in (1, 3, 50):
        chunks = [
            detector.score(digits[start : start + batch_size]).score
            for start in range(0, 150, batch_size)
        ]
        np.testing.assert_array_equal(np.concatenate(chunks), expected[:150])


def test_a_saved_model_scores_as_the_trained_one_did(model, detector, digits):
    assert_same_verdicts(detector.score(digits), Detector(model, "cpu").score(digits))


def test_weights_that_overflow_raise_an_error(model, digits):
    tensors = decode_weights(model)
    tensors["router_features.weights.0"] = np.full_like(tensors["router_features.weights.0"], 1e38)
    weights = encode_weights(tensors, model.manifest.format)
    manifest = replace(model.manifest, weights_sha256=hashlib.sha256(weights).hexdigest())
    detector = Detector(StoredModel(manifest, weights))
    with pytest.raises(ModelError, match="NaN or infinity"):
        detector.score(digits)


def test_claimed_and_routed_images_have_their_own_thresholds(detector, digits):
    routed = detector.score(digits)
    claimed = detector.score(digits, routed.label)
    np.testing.assert_array_equal(claimed.mse, routed.mse)
    pairs = [detector.manifest.thresholds[label] for label in routed.label]
    ratios = np.array([pair.routed / pair.labelled for pair in pairs])
    assert (ratios != 1).any()
    np.testing.assert_allclose(claimed.score / routed.score, ratios, rtol=1e-5)


def test_the_portable_kernels_agree_with_the_fast_ones(model, detector, digits, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    portable, fast = Detector(model, "cpu").score(digits), detector.score(digits)
    np.testing.assert_array_equal(portable.label, fast.label)
    np.testing.assert_allclose(portable.score, fast.score, rtol=1e-4)


@pytest.mark.parametrize("tile_values", [64 * 784, 2000 * 784])
def test_tiles_of_any_size_agree(model, detector, digits, labels, monkeypatch, tile_values):
    """A GPU's tile holds all the classes of a chunk."""
    monkeypatch.setattr(routed_model, "_CPU_TILE_VALUES", tile_values)
    monkeypatch.setattr(routed_model, "_CPU_TILE_ROW_RANGE", (1, 10_000))
    monkeypatch.setattr(routed_model, "_TILES_PER_CPU_BATCH", 1)
    claims = np.where(np.arange(len(labels)) % 3, -1, labels.astype(int))
    tiled, expected = Detector(model, "cpu").score(digits, claims), detector.score(digits, claims)
    np.testing.assert_array_equal(tiled.label, expected.label)
    np.testing.assert_allclose(tiled.score, expected.score, rtol=1e-4)


def create_rng(seed=0):
    return RandomGenerator(seed, torch.device("cpu"))


def test_a_jittered_digit_stays_normal_and_a_defective_one_mostly_does_not(detector, digits):
    images = torch.tensor(digits[:500, :, :, None]) / 255
    assert detector.score(jitter_images(images, create_rng()).numpy()).outlier.mean() < 0.1
    for kind, add_defect in SYNTHETIC_DEFECTS.items():
        assert detector.score(add_defect(images, create_rng()).numpy()).outlier.mean() > 0.25, kind
