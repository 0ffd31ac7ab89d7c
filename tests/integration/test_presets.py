"""The presets on small data, and users' configurations. benchmarks/ runs them at full size."""

from functools import cache
from typing import get_args

import numpy as np
import pytest
from msgspec.structs import replace

from oddsift import Client, Detector, ModelError
from oddsift.queue.models import publish_model
from oddsift_trainer.calibration.calibrate import calibrate_model
from oddsift_trainer.config.training_config import OptimizerName
from oddsift_trainer.engine.loss_curves import load_loss_curves
from oddsift_trainer.train import train_model
from support import (
    assert_same_verdicts,
    generate_blobs,
)

EPOCHS = {"dense": 8, "deep": 30, "conv": 1, "mlp": 8, "dbn": 8}


@pytest.fixture(scope="module")
def train_preset(sample):
    @cache
    def train_once(name):
        images, labels = sample["train_images"][:800], sample["train_labels"][:800]
        return train_model(images, labels, preset=name, epochs=EPOCHS[name], trust_data=True)

    return train_once


def test_each_preset_learns_and_one_worker_serves_them_all(
    train_preset, redis_server, queue, start_worker, digits, labels, clothes
):
    start_worker()
    images = np.concatenate([digits[:150], clothes[:50]])
    with Client(redis_server.url) as client:
        for name in EPOCHS:
            model = calibrate_model(train_preset(name), false_alarm_rate=0.05)
            detector = Detector(model, "cpu")
            verdicts = detector.score(images)
            assert verdicts.outlier[:150].mean() < 0.15 < verdicts.outlier[150:].mean(), name
            assert (verdicts.label[:150] == labels[:150]).mean() > 0.5, name
            single_scores = [detector.score(image).score[0] for image in images[:3]]
            assert single_scores == verdicts.score[:3].tolist(), name
            np.testing.assert_allclose(detector.score(images / 255).score, verdicts.score, 1e-3)

            publish_model(queue, model)
            assert_same_verdicts(client.result(client.submit(images)), verdicts)


def test_pretraining_learns_from_unlabeled_images_and_helps_few_labels(
    load_config, sample, digits, labels
):
    config = load_config(
        "autoencoder: {training: {epochs: 1, min_steps: 0}}\ncritic: null\nscout: null\n"
        "router: {layers: [200 sigmoid, 100 sigmoid], training: {epochs: 1, min_steps: 150}}",
        "dbn",
    )
    images, partial_labels = (
        sample["train_images"][:4000],
        sample["train_labels"][:4000].astype(int),
    )
    partial_labels[200:] = -1
    model = train_model(images, partial_labels, preset=config)
    assert model.manifest.training["unlabelled_images"] == 3800
    for stage in ("RBM 1", "RBM 2"):
        first, *_, last = load_loss_curves(model)[stage]
        assert last.validation_loss < 0.7 * first.validation_loss

    plain = replace(config, router=replace(config.router, pretraining=None))
    models = (model, train_model(images[:200], partial_labels[:200], preset=plain))
    pretrained, baseline = (
        (Detector(trained).score(digits).label == labels).mean() for trained in models
    )
    assert pretrained > baseline + 0.02


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"autoencoder: {{training: {{optimiser: {name}, learning_rate: {rate}}}}}"
            for name, rate in zip(
                get_args(OptimizerName), (0.01, 0.05, 1, 0.003, 0.3, 0.3), strict=True
            )
        ),
        "autoencoder: {layers: [20 tanh, 3, 20 leaky_relu], output: none, training: {loss: mae}}",
        "autoencoder: {layers: [conv 4 relu, pool, pool, conv 2, upsample, upsample], shared: no}",
        "autoencoder: {layers: [conv 3 relu, pool, 4]}\nrouter: {layers: [conv 2 relu, pool]}",
        "router: {binarise_above: 120}",
        "scaling: standard\nautoencoder: {output: none}",
        "scaling: standard\nautoencoder: {output: none, shared: false}",
    ],
)
def test_a_configuration_changes_any_part_and_still_detects(load_config, text):
    images, classes = generate_blobs(900, 0)
    images[:, 5, 5] = 0  # A pixel that never varies.
    model = train_model(
        images[:600], classes[:600], preset=load_config(text, "dense"), epochs=20, trust_data=True
    )
    first, *_, last = next(iter(load_loss_curves(model).values()))
    assert last.validation_loss < first.validation_loss
    detector = Detector(model)
    assert detector.score(images[600:]).outlier.mean() < 0.06
    assert detector.score(np.random.default_rng(0).random((50, 6, 6)) > 0.5).outlier.mean() > 0.9
    explanation = detector.explain(np.rint(images[:9] * 255).astype(np.uint8))
    assert abs(explanation.reconstruction - images[:9]).mean() < 0.25


def test_a_loss_that_becomes_nan_stops_training(load_config):
    text = "autoencoder: {output: none, training: {optimiser: sgd, learning_rate: 1e9}}"
    with pytest.raises(ModelError, match=r"autoencoder diverged: the loss is (nan|inf)"):
        train_model(*generate_blobs(600, 0), preset=load_config(text, "dense"), trust_data=True)
