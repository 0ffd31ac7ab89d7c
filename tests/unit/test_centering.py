"""Digit preparation: its inference from training images, and its output."""

import numpy as np

from benchmarks.detection.scanner import simulate_scans
from oddsift.imaging.preparation import prepare_images
from oddsift.schema.model_input import CenterDigit, ImageInput, Resize
from oddsift_trainer.data.input_inference import infer_image_input
from support import encode_image

DIGIT_INPUT = ImageInput((28, 28), "dark", CenterDigit(20, keeps_defects=True))


def test_training_infers_digit_preparation_only_for_centered_images(digits, clothes):
    rng = np.random.default_rng(0)
    shifted = np.stack([np.roll(digit, rng.integers(-2, 3, 2), (0, 1)) for digit in digits])
    assert infer_image_input(digits) == DIGIT_INPUT
    assert infer_image_input(1 - digits / 255) == ImageInput(
        (28, 28), "light", DIGIT_INPUT.preparation
    )
    for images in (clothes, shifted, digits * 0, digits[..., None].repeat(3, 3)):
        assert infer_image_input(images).preparation == Resize()


def test_image_with_the_input_shape_and_polarity_is_unchanged(digits):
    framed, filled = digits[:9].copy(), digits[:9].copy()
    framed[:, [0, -1]] = framed[..., [0, -1]] = filled[:, 2:-2, 2:-2] = 255
    anomalies = [np.roll(digits[:9], 5, 2), digits[:9] // 3, digits[:9] // 2 + 40, framed, filled]
    anomalies.append(np.random.default_rng(0).integers(0, 256, (50, 28, 28), np.uint8))
    images = np.concatenate([digits[:9], digits[:1] * 0, *anomalies])
    np.testing.assert_array_equal(prepare_images(map(encode_image, images), DIGIT_INPUT), images)


def test_light_background_input_gets_a_dark_foreground(digits):
    light_input = ImageInput((28, 28), "light", DIGIT_INPUT.preparation)
    pages = simulate_scans(digits[:5])
    np.testing.assert_array_equal(
        prepare_images(pages, light_input), ~prepare_images(pages, DIGIT_INPUT)
    )
    np.testing.assert_array_equal(
        prepare_images(map(encode_image, ~digits[:5]), light_input), ~digits[:5]
    )


def test_a_blot_or_speckle_fills_the_image_and_normal_digits_are_unaffected(digits):
    previous_input = ImageInput((28, 28), "dark", CenterDigit(20))
    assert previous_input.fingerprint == DIGIT_INPUT.fingerprint
    blotted, speckled = digits[:20].copy(), digits[:20].copy()
    blotted[:, 9:18, 9:18] = speckled[:, 2:27:6, [2, 26]] = 255

    def compute_changed_fraction(images):
        pages = simulate_scans(images, digit_size=84)
        previous, current = (prepare_images(pages, spec) for spec in (previous_input, DIGIT_INPUT))
        return (current.sum((1, 2)) > previous.sum((1, 2))).mean()

    assert compute_changed_fraction(digits[:20]) == 0
    assert compute_changed_fraction(blotted) >= 0.8
    assert compute_changed_fraction(speckled) >= 0.8
