import hashlib
import shutil

import numpy as np
import pytest
from msgspec.structs import replace

from oddsift import Detector, InputError, ModelError
from oddsift.artifacts.weights import decode_weights, encode_weights
from oddsift.schema.stored_model import StoredModel
from oddsift.schema.training_verdict import get_training_failure
from oddsift_trainer.families.patch_autoencoder import patch_samples
from oddsift_trainer.train import train_model
from photo_support import PHOTO_SIDE, add_spot, create_photos, load_photo_config

NEW_PHOTOS, NEW_LABELS = create_photos(20, seed=1)


@pytest.fixture
def config(tmp_path):
    return load_photo_config(tmp_path)


@pytest.fixture(scope="module")
def photo_model(tmp_path_factory):
    """Its backbone's directory is deleted, since the model must need no other file."""
    directory = tmp_path_factory.mktemp("photo")
    model = train_model(*create_photos(160), preset=load_photo_config(directory), device="cpu")
    shutil.rmtree(directory)
    return model


@pytest.fixture(scope="module")
def detector(photo_model):
    return Detector(photo_model, "cpu")


def test_it_routes_normal_photos_and_flags_defects(photo_model, detector):
    assert get_training_failure(photo_model.manifest) is None
    normal = detector.score(NEW_PHOTOS)
    assert normal.label.tolist() == NEW_LABELS
    assert normal.outlier.sum() <= 2
    assert detector.score(add_spot(NEW_PHOTOS)).outlier.all()
    assert detector.score(NEW_PHOTOS, NEW_LABELS[::-1]).outlier.all()


def test_the_map_peaks_on_the_defect(detector):
    explanation = detector.explain(add_spot(NEW_PHOTOS[:6], top=40, left=12))
    assert explanation.reconstruction is None
    assert explanation.error.shape == (6, PHOTO_SIDE, PHOTO_SIDE)
    rows, columns = np.divmod(explanation.error.reshape(6, -1).argmax(1), PHOTO_SIDE)
    assert np.hypot(rows - 44, columns - 16).max() < 12
    assert explanation.error.max((1, 2)).min() > 2
    assert 0 <= np.median(detector.explain(NEW_PHOTOS[:6]).error) < 1


def test_a_score_depends_on_neither_the_batch_nor_the_dtype(detector):
    scores = detector.score(NEW_PHOTOS[:5]).score
    assert detector.score(NEW_PHOTOS[3]).score[0] == scores[3]
    np.testing.assert_allclose(detector.score(NEW_PHOTOS[:5] / 255).score, scores, rtol=1e-3)
    assert len(detector.score(NEW_PHOTOS[:0])) == 0


def test_gray_photos_of_any_shape_train_reproducibly(config):
    photos = create_photos(40)[0][::2, :45, :27, 0]
    first, second = (train_model(photos, preset=config, epochs=1, device="cpu") for _ in range(2))
    assert first.manifest.version == second.manifest.version
    assert Detector(first, "cpu").explain(photos[:2]).error.shape == (2, 45, 27)


def test_known_defects_teach_the_critic_a_defect_that_it_would_miss(config):
    def add_stain(photos):
        stained = photos.copy()
        stained[:, 16:40, 16:40, 2] += 25
        return stained

    def measure_gap(outliers):
        model = train_model(
            create_photos(100)[0][::2], preset=config, outliers=outliers, device="cpu"
        )
        explain = Detector(model, "cpu").explain
        normal, stained = (
            explain(photos).terms["odd_patch"]
            for photos in (NEW_PHOTOS[::2], add_stain(NEW_PHOTOS[::2]))
        )
        return np.mean(stained[:, None] > normal)

    config = replace(config, terms={"odd_patch": replace(config.terms["odd_patch"], error=0)})
    without, with_known = measure_gap(None), measure_gap(add_stain(create_photos(24, 2)[0][::2]))
    assert with_known > max(without + 0.1, 0.9)


def test_the_work_is_bounded_however_many_photos_there_are(config, monkeypatch):
    image_counts, extract_features = [], patch_samples.extract_features

    def count_images(backbone, images):
        image_counts.append(len(images))
        return extract_features(backbone, images)

    monkeypatch.setattr(patch_samples, "extract_features", count_images)
    train_model(
        create_photos(200)[0], preset=replace(config, held_out=0.05), epochs=1, device="cpu"
    )
    assert sum(image_counts) == config.max_images + config.critic.training.damaged_images


def test_invisible_synthetic_defects_are_an_error(config):
    stage = replace(config.critic.training, min_energy=1e9, damaged_images=1)
    config = replace(config, max_images=1, critic=replace(config.critic, training=stage))
    with pytest.raises(InputError, match=r"no synthetic defect is visible.*min_energy"):
        train_model(NEW_PHOTOS, preset=config, device="cpu")


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        ("backbone.conv1.weight", None, "don't form a ResNet"),
        ("backbone.layer2.0.conv2.bias", np.zeros(3, np.float32), "don't form a ResNet"),
        ("coarse_center", np.zeros((2, 2, 36), np.float32), "coarse_center"),
        ("coarse_scale", np.zeros(1, np.float32), "a value > 0"),
    ],
)
def test_tensors_that_dont_fit_are_refused(photo_model, name, tensor, cause):
    changed = decode_weights(photo_model) | {name: tensor}
    tensors = {key: value for key, value in changed.items() if value is not None}
    weights = encode_weights(tensors, photo_model.manifest.format)
    manifest = replace(photo_model.manifest, weights_sha256=hashlib.sha256(weights).hexdigest())
    with pytest.raises(ModelError, match=cause):
        Detector(StoredModel(manifest, weights), "cpu")
