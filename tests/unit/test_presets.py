"""Preset architectures, and the validation of configuration files."""

import pytest

from oddsift import InputError
from oddsift.models.components.networks import RoutedNetworks
from oddsift.models.pixel_autoencoder.networks import PixelNetworks
from oddsift_trainer.config.preset_loader import load_training_config
from oddsift_trainer.train import train_model
from support import (
    generate_blobs,
)


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("name", "count"), [("dense", 398_294), ("deep", 223_736), ("conv", 314_625)]
)
def test_the_autoencoders_have_the_classic_sizes_shared_or_per_class(load_config, name, count):
    for shared, copies in (("true", 1), ("false", 10)):
        architecture = load_config(f"autoencoder: {{shared: {shared}}}", name).architecture
        assert (
            count_parameters(PixelNetworks(architecture, (28, 28), 10).autoencoders)
            == copies * count
        )


@pytest.mark.parametrize(
    ("name", "widths"),
    [("mlp", [784, 1000, 10]), ("dbn", [784, 500, 500, 2000, 10]), ("iris", [4, 3, 3, 3])],
)
def test_the_routers_have_the_classic_widths(name, widths):
    networks = RoutedNetworks(load_training_config(name).architecture, (widths[0],), widths[-1])
    weights = [*networks.router_features.weights, *networks.router_head.weights]
    assert [weights[0].shape[2], *(weight.shape[1] for weight in weights)] == widths


def test_a_configuration_as_people_save_it_gives_the_same_config_as_a_clean_one(load_config):
    clean = load_config("extends: deep\nautoencoder:\n  training:\n    weight_decay: 0.0001\n")
    saved = "\ufeff# mine\r\nExtends: Deep\r\n\r\nAutoencoder:\r\n  Training: {Weight-Decay: 1e-4}"
    assert load_config(saved) == clean != load_training_config("deep")
    assert clean.autoencoder.layers == load_training_config("deep").autoencoder.layers
    assert load_config("# nothing yet\n") == load_training_config()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("extends: deep\nscaling: standard", "negative, meaningless losses: use MSE"),
        ("extends: dense\nscaling: standard", "`output: none`"),
        ("autoencoder: {training: {epoch: 3}}", "unknown field `epoch`.*autoencoder.training"),
        ("autoencoder: {training: {optimiser: adamm}}", "adamm"),
        ("autoencoder: {training: {learning_rate: '0,01'}}", "learning_rate"),
        ("autoencoder: {layers: [64 rleu]}", "'64 rleu' is not like"),
        ("autoencoder: {layers: [conv 4, pool]}", "an `upsample` for each `pool`"),
        ("autoencoder: {layers: [8, conv 4]}", "no dense layer before it"),
        ("autoencoder: {layers: [60000, 60000]}", "shrink the images or the layers"),
        ("extends: dbn\nrouter: {layers: [500 relu]}", "layers like `500 sigmoid`"),
        ("terms: {odd_value: {weight: 1}}", "needs one that this model has"),
        ("terms: {eror: {weight: 1}, error: {weight: 1}}", "unknown term 'eror'"),
        ("scaling: zscore", "expected unit or standard"),
        ("family: forest", "unknown `family` 'forest'"),
        ("extends: table\ncritic: {layers: [8]}", "`critic: null`"),
        ("extends: dnese", "unknown preset 'dnese'"),
        ("seed: 1\nseed: 2", "line 2 sets `seed` again"),
        ("- 1", "name: value"),
        ("extends: dense\nfirst_images: 1", "first 1 images, which lack the class"),
    ],
)
def test_a_bad_configuration_is_refused_with_its_cause(load_config, text, cause):
    with pytest.raises(InputError, match=cause):
        train_model(*generate_blobs(100, 0), preset=load_config(text))
