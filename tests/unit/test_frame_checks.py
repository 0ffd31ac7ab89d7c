"""The camera-fault checks, with limits fitted to generated scenes and a stored model's network."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from msgspec import structs
from PIL import Image, ImageFilter

from oddsift import Detector, ModelError
from oddsift.artifacts.calibration_record import CalibrationScores
from oddsift.artifacts.model_directory import read_model
from oddsift.runtime.frame_checks import FAULT_DEVIATION, FAULT_NAMES, NO_FAULT, detect_faults
from oddsift.schema.manifest import FrameChecks, Manifest
from oddsift.schema.model_input import ImageInput, Resize
from oddsift_trainer.calibration.frame_limits import clip_fault_scores, fit_frame_checks
from oddsift_trainer.data.dataset import Dataset, DatasetSplit
from support import STORED_MODELS

SHAPE = (48, 32, 3)
LIMITS = FrameChecks(20, 5, 0, 0, 0)


def convert_to_pixels(values):
    return np.clip(values, 0, 255).round().astype(np.uint8)


def generate_scenes(count, seed):
    """Return blocks of random colors, at a random brightness and contrast, with sensor noise."""
    rng = np.random.default_rng(seed)
    blocks = rng.uniform(-1, 1, (count, 6, 4, 3)).repeat(8, 1).repeat(8, 2)
    level, contrast = rng.uniform(70, 180, (count, 1, 1, 1)), rng.uniform(40, 70, (count, 1, 1, 1))
    return convert_to_pixels(rng.normal(level + contrast * blocks, 1))


def blur_images(images, radius):
    blur = ImageFilter.GaussianBlur(radius)
    return np.stack([Image.fromarray(image).filter(blur) for image in images])


def generate_faults():
    rng, scenes = np.random.default_rng(2), generate_scenes(30, seed=2)
    levels = np.broadcast_to(np.linspace(0, 255, 30)[:, None, None, None], scenes.shape)
    upscaled_noise = [
        Image.fromarray(rng.integers(0, 256, (36, 24, 3), np.uint8)).resize((32, 48))
        for _ in scenes
    ]
    return {
        "dead_frame": [levels, rng.normal(levels, 1.5), rng.normal(levels, 6)],
        "noise_frame": [
            rng.integers(0, 256, scenes.shape),
            rng.normal(100, 25, scenes.shape),
            255 * (rng.random(scenes.shape) < 0.1),
            np.stack(upscaled_noise),
        ],
        "dark_frame": [0.03 * scenes, 0.15 * scenes, rng.normal(0.08 * scenes + 3, 1)],
        "defocused": [blur_images(scenes, 4), rng.normal(blur_images(scenes, 6), 1)],
    }


def fit_limits(images, classes=None, trust_data=None):
    classes = np.zeros(len(images), np.intp) if classes is None else classes
    split = DatasetSplit(images.reshape(len(images), -1), classes, np.arange(len(images)))
    spec = ImageInput(images.shape[1:], "dark", Resize())
    dataset = Dataset(spec, tuple(set(classes)), split, split, split.rows[:0])
    return fit_frame_checks(dataset, (), trust_data)


def detect_fault_names(images, limits):
    faults = detect_faults(torch.from_numpy(images).flatten(1), SHAPE, limits).tolist()
    return {None if fault == NO_FAULT else FAULT_NAMES[fault] for fault in faults}


@pytest.mark.parametrize("fault_name", FAULT_NAMES)
def test_a_fault_is_named_although_the_training_set_contains_it(fault_name):
    variants = [*map(convert_to_pixels, generate_faults()[fault_name])]
    limits = fit_limits(np.concatenate([generate_scenes(60, seed=0), variants[0][:2]]))
    for images in variants:
        assert detect_fault_names(images, limits) == {fault_name}
        assert detect_fault_names(images / np.float32(255), limits) == {fault_name}
    assert detect_fault_names(generate_scenes(500, seed=1), limits) == {None}


def test_blank_images_pass_if_they_are_a_class_or_the_data_is_trusted(caplog):
    images = generate_scenes(300, seed=0)
    images[-4:] = 255
    assert detect_fault_names(images[-4:], fit_limits(images)) == {"dead_frame"}
    assert not caplog.text
    classes = (np.arange(300) >= 296).astype(np.intp)
    for limits in (fit_limits(images, classes), fit_limits(images, trust_data=True)):
        assert detect_fault_names(images, limits) == {None}
    assert "`dead_frame` won't flag them" in caplog.text


def test_tiny_images_have_no_checks():
    assert fit_limits(generate_scenes(10, seed=0)[:, :7]) is None


def test_a_fault_overrides_the_terms_of_a_model_that_inverts_its_input():
    stored = read_model(STORED_MODELS / "light_background")
    images = np.load(STORED_MODELS / "light_background" / "expected.npz")["values"][:4]
    images[2], images[3] = 255, images[3] // 20

    def load_detector(limits):
        return Detector(
            replace(stored, manifest=structs.replace(stored.manifest, frame_checks=limits)), "cpu"
        )

    unchecked = Detector(stored, "cpu").score(images)
    explanation = load_detector(LIMITS).explain(images)
    verdicts = load_detector(LIMITS).score(images)
    assert verdicts.reason.tolist() == [*unchecked.reason[:2], "dead_frame", "dark_frame"]
    assert verdicts.outlier.tolist() == [False, False, True, True]
    names, scores = np.array([*explanation.terms]), np.array([*explanation.terms.values()])
    np.testing.assert_array_equal(scores.max(0), verdicts.score)
    np.testing.assert_array_equal(names[scores.argmax(0)], verdicts.reason)
    assert len(load_detector(LIMITS).explain(images[:0])) == 0

    screened = load_detector(structs.replace(LIMITS, min_brightness=999, min_deviation=5))
    assert screened.score(images).outlier.tolist() == [False, False, True, True]


def test_a_faulty_calibration_frame_counts_as_the_highest_other_score():
    scores = CalibrationScores(np.float32([1, FAULT_DEVIATION, 3, 2]), np.zeros(4, np.intp))
    assert clip_fault_scores(scores).deviation.tolist() == [1, 3, 3, 2]


def test_a_table_manifest_with_frame_checks_is_rejected():
    document = read_model(STORED_MODELS / "table").manifest.to_document()
    with pytest.raises(ModelError, match="`frame_checks` needs images"):
        Manifest.from_document(document | {"frame_checks": structs.asdict(LIMITS)})
