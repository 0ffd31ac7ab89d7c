"""A new family needs its own modules, one line in each registry, a preset, and nothing else."""

import numpy as np
import pytest
import yaml
from PIL import Image

from oddsift import Batch, Client, Detector, InputError, ModelError
from oddsift.artifacts.model_directory import read_model, write_model
from oddsift.models import registry as model_registry
from oddsift.queue.models import fetch_model, publish_model
from oddsift_cli.commands.train import run_training
from oddsift_trainer.calibration.calibrate import calibrate_model
from oddsift_trainer.config import preset_loader
from oddsift_trainer.families import registry as trainer_registry
from oddsift_trainer.report.page import write_report
from oddsift_trainer.train import train_model
from support import assert_same_verdicts, generate_blobs, write_images

PRESET = """
family: nearest_mean
power: 2
terms: {distance: {weight: 1}}
held_out: 0.3
scout: {length: 1, ignored: 0, normal_left_out: 0.01, ignored_afterwards: 0}
"""
IMAGES, LABELS = generate_blobs(3000, seed=1)


@pytest.fixture(autouse=True)
def register_family(monkeypatch, tmp_path):
    monkeypatch.setitem(model_registry.FAMILY_PACKAGES, "nearest_mean", "example_family")
    monkeypatch.setitem(trainer_registry.FAMILY_PACKAGES, "nearest_mean", "example_family")
    (presets := tmp_path / "presets").mkdir()
    (presets / "mean.yaml").write_text(PRESET)
    monkeypatch.setattr(preset_loader, "_PRESETS", presets)


@pytest.fixture
def family_model():
    return train_model(*generate_blobs(3000, seed=0), preset="mean", device="cpu")


def test_it_is_stored_in_format_2_calibrated_and_explained(family_model, tmp_path):
    write_model(family_model, tmp_path / "model")
    document = yaml.safe_load((tmp_path / "model" / "manifest.yaml").read_bytes())
    assert (document["format"], document["family"]) == (2, "nearest_mean")
    assert document["network"] == {"power": 2}
    assert read_model(tmp_path / "model") == family_model

    model = calibrate_model(family_model, [Batch(*generate_blobs(3000, 2))], false_alarm_rate=0.1)
    detector = Detector(model, "cpu")
    assert detector.score(IMAGES, LABELS).outlier.mean() == pytest.approx(0.1, abs=0.03)
    assert detector.score(IMAGES, 1 - LABELS).outlier.all()
    explanation = detector.explain(IMAGES[:120])
    assert (explanation.reconstruction, explanation.error.shape) == (None, (120, 6, 6))
    np.testing.assert_array_equal(explanation.terms["distance"], explanation.verdicts.score)
    np.testing.assert_array_equal(explanation.best_label, LABELS[:120])
    assert detector.explain(IMAGES[:0]).error.shape == (0, 6, 6)


def test_it_is_published_and_served(family_model, redis_server, queue, drain_jobs):
    publish_model(queue, family_model)
    detector = Detector(fetch_model(queue, family_model.manifest.version), "cpu")
    with Client(redis_server.url) as client:
        job_id = client.submit(IMAGES, LABELS)
        drain_jobs(detector)
        assert_same_verdicts(client.result(job_id), detector.score(IMAGES, LABELS))


def test_its_report_has_anomaly_maps_and_no_reconstructions(family_model, tmp_path):
    batches = [Batch(IMAGES[:200], LABELS[:200])]
    write_report(family_model, tmp_path / "r.html", batches, None, tmp_path / "figures")
    page = (tmp_path / "r.html").read_text()
    assert page.count('alt="its anomaly map"') == 20
    assert 'alt="its reconstruction"' not in page
    assert np.asarray(Image.open(tmp_path / "figures" / "reconstructions.png")).std() > 10


def test_it_sets_the_default_image_size_and_checks_its_input(tmp_path):
    images = (IMAGES[:50].repeat(4, 1).repeat(4, 2) * 255).astype(np.uint8)
    write_images(tmp_path / "in", {f"{index}.png": image for index, image in enumerate(images)})
    run_training([str(tmp_path / "in")], tmp_path / "model", preset="mean", device="cpu")
    assert read_model(tmp_path / "model").manifest.input.shape == (6, 6)
    with pytest.raises(InputError, match="nearest_mean needs grayscale"):
        train_model(np.zeros((10, 4, 4, 3), np.uint8), preset="mean")


def test_an_unregistered_family_is_named_in_the_error(family_model, monkeypatch):
    monkeypatch.delitem(model_registry.FAMILY_PACKAGES, "nearest_mean")
    with pytest.raises(ModelError, match=r"family 'nearest_mean'.*upgrade"):
        Detector(family_model, "cpu")
