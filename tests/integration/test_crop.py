"""The crop preset, trained briefly on generated glyphs."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from oddsift import Detector, InputError, ModelError
from oddsift.models.crop_autoencoder.model import load_model
from oddsift.runtime.loading import load_scorer
from oddsift.runtime.scoring import compute_embeddings
from oddsift_trainer.config.preset_loader import load_training_config
from oddsift_trainer.data.random_generator import RandomGenerator
from oddsift_trainer.families.crop_autoencoder.defects import PATCH_DEFECTS, SHAPE_DEFECTS
from oddsift_trainer.families.crop_autoencoder.invariances import (
    has_arbitrary_color,
    has_mixed_polarity,
)
from oddsift_trainer.train import train_model

CPU = torch.device("cpu")


def create_config(step_count):
    config = load_training_config("crop")
    damage = {"shift": 4, "split": 2, "stain": 4, "glare": 4, "tint": 2}
    stage = replace(
        config.encoder.training, batch_size=16, epochs=1, min_steps=step_count, damage=damage
    )
    encoder = replace(config.encoder, pixels=256, channels=(8, 16, 16), features=32, training=stage)
    autoencoder_stage = replace(config.autoencoder.training, epochs=1, min_steps=step_count // 2)
    autoencoder = replace(config.autoencoder, training=autoencoder_stage)
    router = replace(config.router, layers=("32 relu",))
    # With the images' own seed, the split would correlate with their positions.
    return replace(config, encoder=encoder, autoencoder=autoencoder, router=router, seed=100)


def generate_glyphs(row_count, seed, inverted_fraction=0.5):
    """Return 24x20 color images of a ring (label 0) or a cross (1), in varying light."""
    rng, labels = np.random.default_rng(seed), np.arange(row_count) % 2
    glyphs = np.zeros((2, 24, 20))
    glyphs[0, 5:19, 5:15], glyphs[0, 7:17, 7:13] = 1, 0
    glyphs[1, 5:19, 9:11] = glyphs[1, 11:13, 4:16] = 1
    images = np.stack([np.roll(glyphs[label], rng.integers(-1, 2, 2), (0, 1)) for label in labels])
    images = np.where(rng.random((row_count, 1, 1)) < inverted_fraction, 1 - images, images)
    images = (
        rng.uniform(40, 80, (row_count, 1, 1)) + rng.uniform(60, 120, (row_count, 1, 1)) * images
    )
    return rng.normal(images[..., None], 2, (row_count, 24, 20, 3)).astype(np.uint8), labels


@pytest.fixture(scope="module")
def model():
    return train_model(*generate_glyphs(300, 0), preset=create_config(200), device="cpu")


@pytest.fixture(scope="module")
def detector(model):
    return Detector(model, "cpu")


def test_glyphs_of_either_polarity_are_read_and_wrong_labels_are_flagged(detector):
    images, labels = generate_glyphs(100, 1)
    verdicts, mislabeled = detector.score(images), detector.score(images, labels=1 - labels)
    assert verdicts.label.tolist() == labels.tolist()
    assert verdicts.outlier.mean() < 0.1
    assert mislabeled.outlier.mean() > 0.95
    assert (mislabeled.reason == "other_class").mean() > 0.9


def test_split_and_tinted_glyphs_are_flagged(detector):
    images, _ = generate_glyphs(100, 1)
    assert detector.score(np.roll(images, 12, 1)).outlier.mean() > 0.9
    assert detector.score(images + np.uint8([40, 0, 0])).outlier.mean() > 0.9


def test_the_anomaly_map_is_high_only_at_a_defect(detector):
    images, _ = generate_glyphs(10, 2)
    normal_peaks = detector.explain(images).error.max((1, 2))
    images[:, 2:10, 2:10] = (255, 60, 60)
    maps = detector.explain(images).error
    assert maps.shape == (10, 24, 20)
    assert maps.min() >= 0
    assert np.median(normal_peaks) < 1.2
    assert np.median(maps[:, 2:10, 2:10].max((1, 2))) > 2
    assert maps[:, 16:, 12:].mean() < min(maps[:, 2:10, 2:10].mean() / 3, 1)


def test_a_score_is_independent_of_its_batch_and_nearly_of_its_dtype(detector):
    images, _ = generate_glyphs(150, 3)
    scores = detector.score(images).score
    for rows in (slice(0, 1), slice(7, 40), slice(None, None, -1)):
        np.testing.assert_array_equal(detector.score(images[rows]).score, scores[rows])
    np.testing.assert_allclose(detector.score(images / np.float32(255)).score, scores, rtol=1e-3)


def test_embeddings_are_the_autoencoders_codes(model):
    images, labels = generate_glyphs(5, 4)
    embeddings = compute_embeddings(load_scorer(model, CPU).model, images.reshape(5, -1), labels)
    assert embeddings.shape == (5, 16)
    assert len(np.unique(embeddings, axis=0)) == 5


@pytest.mark.parametrize("shape", [(2, 300), (70, 50, 3)])
def test_few_unlabeled_images_of_any_shape_train_reproducibly(shape):
    images = np.random.default_rng(0).integers(0, 256, (20, *shape), np.uint8)
    global_state = torch.get_rng_state()
    first, second = (train_model(images, preset=create_config(2), device="cpu") for _ in range(2))
    assert first == second
    assert torch.equal(torch.get_rng_state(), global_state)
    assert Detector(first, "cpu").explain(images).error.shape == (20, *shape[:2])


def test_known_defects_are_flagged_after_training_on_them():
    def cut_glyphs(images):
        images[:, 4:10] = images[:, :1]
        return images

    known = cut_glyphs(generate_glyphs(10, 5)[0])
    unseen = cut_glyphs(generate_glyphs(50, 6)[0])
    scores = []
    for outliers in (None, known):
        model = train_model(
            *generate_glyphs(100, 0), outliers=outliers, preset=create_config(60), device="cpu"
        )
        scores.append(np.median(Detector(model, "cpu").score(unseen).score))
    assert scores[1] > max(scores[0], 1)


@pytest.mark.parametrize(("inverted_fraction", "expected"), [(0, False), (1, False), (0.3, True)])
def test_polarity_is_ignored_only_if_it_varies_within_classes(inverted_fraction, expected):
    images, labels = generate_glyphs(100, 0, inverted_fraction)
    assert has_mixed_polarity(torch.tensor(images) / 255, torch.tensor(labels)) is expected


def test_polarity_that_separates_the_classes_is_kept():
    images, labels = generate_glyphs(100, 0, inverted_fraction=0)
    images[labels == 1] = 255 - images[labels == 0]
    # A third class has no luminance contrast, so its images' polarities are random.
    images[:30], labels[:30] = np.random.default_rng(1).integers(120, 130, images[:30].shape), 2
    assert not has_mixed_polarity(torch.tensor(images) / 255, torch.tensor(labels))


def test_color_is_ignored_only_if_it_varies_and_does_not_separate_the_classes():
    images, labels = map(torch.tensor, generate_glyphs(200, 0))
    images = images / 255
    assert not has_arbitrary_color(images, labels)
    images += RandomGenerator(0, CPU).sample_uniform(200, 1, 1, 3, high=0.2)
    assert has_arbitrary_color(images, labels)
    images[labels == 1, 10:14, 8:12, 0] += 0.2
    assert not has_arbitrary_color(images, labels)


@pytest.mark.parametrize("name", [*SHAPE_DEFECTS, *PATCH_DEFECTS])
def test_each_synthetic_defect_changes_most_images(name):
    images = torch.tensor(generate_glyphs(40, 0, inverted_fraction=0)[0]) / 255
    defects = (SHAPE_DEFECTS | PATCH_DEFECTS)[name](images.clone(), RandomGenerator(0, CPU))
    assert (defects - images).abs().flatten(1).amax(1).median() > 0.1


@pytest.mark.parametrize(
    ("encoder", "cause"),
    [
        ({"pixels": 10**9}, "`network` is invalid"),
        ({"pixels": 16384, "channels": [512] * 3, "features": 4096}, "expected a tensor"),
        ({"pixels": 1024}, "expected a tensor 'encoder.layers.5.weight'"),
    ],
)
def test_a_manifest_that_does_not_fit_the_tensors_is_refused(model, encoder, cause):
    network = model.manifest.network
    network = network | {"encoder": network["encoder"] | encoder}
    tensors = load_scorer(model, CPU).model.export_tensors()
    with pytest.raises(ModelError, match=cause):
        load_model(replace(model.manifest, network=network), tensors, CPU)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("autoencoder: {output: sigmoid}", "features are unbounded"),
        ("encoder: {training: {damage: {tint: 1}}}", "a kind other than `tint`"),
        ("encoder: {training: {dropout: 0.1}}", "`dropout`"),
        ("router: {binarise_above: 9}", "not to features"),
        ("router: {layers: [conv 4]}", "needs an image"),
    ],
)
def test_a_bad_configuration_is_refused_with_its_cause(load_config, text, cause):
    with pytest.raises(InputError, match=cause):
        train_model(*generate_glyphs(20, 0), preset=load_config(text, "crop"))
