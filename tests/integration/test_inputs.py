"""Detector and Client accept the same input forms, and reject the same ones with a cause."""

import numpy as np
import pytest
import torch

from oddsift import Batch, Detector, InputError
from support import assert_same_verdicts

FORMS = {
    "flat": lambda x: x.reshape(-1, 784),
    "channel last": lambda x: x[..., None],
    "channel first": lambda x: x[:, None],
    "float32": lambda x: x / np.float32(255),
    "float64": lambda x: x / 255,
    "big-endian": lambda x: (x / 255).astype(">f4"),
    "column order": np.asfortranarray,
    "list of arrays": list,
    "tensor": torch.tensor,
}
ONE_IMAGE_SHAPES = [(28, 28), (784,), (28, 28, 1), (1, 28, 28)]

BLACK = np.zeros((3, 28, 28), np.uint8)
WITH_NAN = np.zeros((3, 28, 28))
WITH_NAN[2, 5, 6] = np.nan
INVALID_INPUTS = [
    (np.zeros((3, 32, 32), np.uint8), None, r"wrong shape \(3, 32, 32\).*\(28, 28\)"),
    (np.zeros((3, 28, 28, 3), np.uint8), None, "wrong shape"),
    (np.zeros((28, 28, 3), np.uint8), None, "wrong shape"),
    (np.zeros((6, 392), np.uint8), None, "wrong shape"),
    (np.uint8(1), None, "wrong shape"),
    ([BLACK[0], BLACK[0, 1:]], None, "equal shapes"),
    ("digit.png", None, "must be numbers"),
    (WITH_NAN, None, r"NaN or infinity, first at \[2, 5, 6\]"),
    (BLACK + np.inf, None, "NaN or infinity"),
    (BLACK + 255.0, None, "range is ambiguous.*255"),
    (BLACK - 0.4, None, "range is ambiguous.*-0.4"),
    (BLACK.astype(np.int64), None, "range of int64 images is ambiguous"),
    (BLACK.astype(np.uint16), None, "range of uint16 images is ambiguous"),
    (BLACK, [1, 2, 11], "unknown label 11 for image 2.*0, 1, 2"),
    (BLACK, [1, "cat", 3], "unknown label 'cat' for image 1"),
    (BLACK, [1, 2.5, 3], "unknown label 2.5"),
    (BLACK, np.array([1, np.nan, 3]), "unknown label nan"),
    (BLACK, [1, 2], "2 labels for 3 images"),
    (BLACK, [], "0 labels for 3 images"),
    (BLACK, 1, "1 labels for 3 images"),
    (BLACK, np.eye(10)[:3], r"one per image.*\(3, 10\)"),
    (BLACK, [[1], 2, 3], "integers, strings or None"),
]


def test_every_form_gets_the_same_verdicts(detector, client, worker, digits, labels):
    uint8_verdicts, float_verdicts = (
        detector.score(x, labels[:40]) for x in (digits[:40], digits[:40] / 255)
    )
    np.testing.assert_allclose(float_verdicts.score, uint8_verdicts.score, rtol=1e-4)
    forms = [form(digits[:40]) for form in FORMS.values()]
    job_ids = client.submit_many(Batch(images, labels[:40]) for images in forms)
    for images, job_id in zip(forms, job_ids, strict=True):
        expected = uint8_verdicts if np.asarray(images).dtype == np.uint8 else float_verdicts
        assert_same_verdicts(detector.score(images, labels[:40]), expected)
        assert_same_verdicts(client.result(job_id), expected)

    expected = detector.score(digits[:1], [4])
    for shape in ONE_IMAGE_SHAPES:
        assert_same_verdicts(detector.score(digits[0].reshape(shape), 4), expected)
        assert_same_verdicts(client.result(client.submit(digits[0].reshape(shape), 4)), expected)

    assert len(detector.score(digits[:0])) == len(client.result(client.submit(digits[:0]))) == 0


@pytest.mark.parametrize(
    "claims",
    [[3, None, 5], np.array([3, -1, 5]), ["3", None, "5"], np.array([[3.0], [-1.0], [5.0]])],
)
def test_a_batch_can_mix_labeled_and_unlabeled_images(detector, digits, claims):
    mixed = detector.score(digits[:3], claims)
    singles = [
        detector.score(digits[0], 3),
        detector.score(digits[1]),
        detector.score(digits[2], 5),
    ]
    assert mixed.label.tolist() == [3, singles[1].label[0], 5]
    assert mixed.score.tolist() == [verdicts.score[0] for verdicts in singles]


@pytest.mark.parametrize(("images", "claims", "cause"), INVALID_INPUTS)
def test_bad_input_is_refused_with_its_cause(detector, client, images, claims, cause):
    with pytest.raises(InputError, match=cause):
        detector.score(images, claims)
    with pytest.raises(InputError, match=cause):
        client.submit(images, claims)
    assert client.status().queued == 0


def test_dark_bytes_are_not_mistaken_for_a_mask(detector, digits):
    mask = digits[:50] > 127
    assert detector.score(mask.astype(np.uint8)).outlier.all()
    assert_same_verdicts(detector.score(mask), detector.score(mask * np.uint8(255)))


def test_color_images_may_be_channels_first(color_model):
    detector = Detector(color_model, "cpu")
    images = np.random.default_rng(1).integers(0, 256, (5, 8, 12, 3), np.uint8)
    assert_same_verdicts(detector.score(images.transpose(0, 3, 1, 2)), detector.score(images))


def test_scoring_does_not_modify_the_callers_array(detector, digits):
    images = digits[:20] / np.float32(255)
    before = images.copy()
    detector.score(images)
    np.testing.assert_array_equal(images, before)
