"""A model of centered digits undoes one-pixel shifts, and its critic learns character defects."""

from itertools import product

import numpy as np
import pytest

from oddsift import Detector
from oddsift_trainer.train import train_model
from support import assert_same_verdicts

SHIFTS = [shift for shift in product((-1, 0, 1), repeat=2) if any(shift)]


@pytest.mark.parametrize("shift", SHIFTS, ids=str)
def test_a_one_pixel_shift_changes_only_the_shape_term(detector, digits, shift):
    expected = detector.explain(digits[:300])
    actual = detector.explain(np.roll(digits[:300], shift, (1, 2)))
    # A digit whose center of mass is half a pixel off can round to the other side.
    is_restored = actual.verdicts.mse == expected.verdicts.mse
    assert is_restored.mean() > 0.98
    assert actual.verdicts.outlier.mean() < expected.verdicts.outlier.mean() + 0.08
    assert (actual.terms["odd_shape"] > expected.terms["odd_shape"])[is_restored].all()
    np.testing.assert_array_equal(
        actual.terms["odd_patch"][is_restored], expected.terms["odd_patch"][is_restored]
    )
    np.testing.assert_array_equal(
        actual.error[is_restored], np.roll(expected.error, shift, (1, 2))[is_restored]
    )


def test_a_larger_shift_is_an_outlier(detector, digits):
    assert detector.score(np.roll(digits, (4, 4), (1, 2))).outlier.mean() > 0.95


def test_alignment_depends_on_neither_the_batch_nor_the_dtype(detector, digits):
    images = digits[:40].copy()
    images[::2] = np.roll(images[::2], 1, 2)
    images[1] = np.pad(np.full((20, 4), 255), ((4, 4), (12, 12)))  # Its offset is exactly 0.5.
    verdicts = detector.score(images)
    assert [detector.score(image).score[0] for image in images] == verdicts.score.tolist()
    np.testing.assert_allclose(detector.score(images / 255).score, verdicts.score, rtol=1e-3)


def test_scoring_leaves_shifted_input_unchanged(detector, digits):
    images = np.roll(digits[:10], 1, 2)
    assert_same_verdicts(detector.score(images), detector.score(images))
    np.testing.assert_array_equal(images, np.roll(digits[:10], 1, 2))


def test_only_centered_images_are_aligned(model, color_model):
    assert model.manifest.network["centering"]["max_shift"] == 1
    assert "centering" not in color_model.manifest.network


def test_the_critic_learns_known_defects():
    """The defect, a slightly darker right half, resembles no synthetic one."""
    rng = np.random.default_rng(0)

    def generate_images(count, left, right):
        levels = np.repeat([left, right], 3) + rng.normal(0, 12, (count, 6, 6))
        return levels.clip(0, 255).astype(np.uint8)

    normal, known, unseen = (
        generate_images(count, *levels)
        for count, levels in ((300, (40, 110)), (60, (40, 100)), (200, (40, 100)))
    )
    aurocs = []
    for outliers in (None, known):
        detector = Detector(train_model(normal, outliers=outliers, epochs=60, preset="default"))
        normal_terms, defect_terms = (
            detector.explain(images).terms["odd_patch"] for images in (normal, unseen)
        )
        aurocs.append((defect_terms[:, None] > normal_terms).mean())
    assert aurocs[1] > aurocs[0] + 0.05
