import numpy as np
import pytest

from oddsift import Batch, Detector, InputError
from oddsift_trainer.calibration.calibrate import calibrate_model
from oddsift_trainer.train import train_model
from support import generate_blobs


@pytest.fixture(scope="module")
def blob_model():
    return train_model(*generate_blobs(5000, 0), epochs=5)


def flag_images(model, images, labels=None):
    return Detector(model).score(images, labels).outlier


@pytest.mark.parametrize("rate", [0.0001, 0.001, 0.01, 0.05])
def test_fresh_data_sets_the_rate_within_sampling_error(blob_model, rate):
    model = calibrate_model(blob_model, [Batch(*generate_blobs(200_000, 1))], false_alarm_rate=rate)
    images, classes = generate_blobs(200_000, 2)
    for claims in (classes, None):
        error = 3 * np.sqrt(2 * rate / 200_000)
        assert flag_images(model, images, claims).mean() == pytest.approx(rate, abs=error)


def test_a_class_keeps_its_own_rate_until_all_are_set(blob_model):
    model = calibrate_model(blob_model, class_rates={"1": 0.2})
    model = calibrate_model(model, [Batch(*generate_blobs(50_000, 1))])
    images, classes = generate_blobs(50_000, 2)
    flags = flag_images(model, images, classes)
    assert [flags[classes == 0].mean(), flags[classes == 1].mean()] == pytest.approx(
        [0.01, 0.2], rel=0.25
    )
    assert calibrate_model(model, false_alarm_rate=0.05).manifest.get_false_alarm_rate(1) == 0.05


def test_the_rate_alone_changes_no_weights_and_can_be_changed_back(model):
    looser = calibrate_model(model, false_alarm_rate=0.1)
    assert looser.weights == model.weights
    assert looser.manifest.thresholds[0].routed < model.manifest.thresholds[0].routed
    assert (
        calibrate_model(looser, false_alarm_rate=0.01).manifest.thresholds
        == model.manifest.thresholds
    )


def test_new_data_compensates_for_drift(blob_model):
    (fresh, _), (later, _) = generate_blobs(5000, 1), generate_blobs(5000, 2)
    assert flag_images(blob_model, fresh + 0.08).mean() > 0.1
    model = calibrate_model(blob_model, [Batch(fresh + 0.08)])
    assert 0.003 < flag_images(model, later + 0.08).mean() < 0.02
    assert model.manifest.thresholds[0].labelled == blob_model.manifest.thresholds[0].labelled


def test_training_images_never_set_a_threshold(model, sample, caplog):
    again = calibrate_model(model, [Batch(sample["train_images"] / 255, sample["train_labels"])])
    assert f"left out {model.manifest.training['images']:,} of" in caplog.text
    for label, pair in model.manifest.thresholds.items():
        assert again.manifest.thresholds[label].routed == pytest.approx(pair.routed, rel=0.01)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"false_alarm_rate": 0.0001}, "needs 9,999 held-out images, and there are 1,000"),
        ({"class_rates": {0: 0.0001}}, "needs 9,999"),
        ({"class_rates": {0: 5}}, "between 0 and 1"),
        ({"class_rates": {"cat": 0.1}}, "'cat', which is not a class"),
        ({"normal": [Batch(*generate_blobs(98, 1))]}, "0.01 needs 99 images .* there are 98"),
        ({"normal": [Batch(*generate_blobs(98, 1))], "false_alarm_rate": 0}, "between 0 and 1"),
        (
            {"normal": [Batch(*generate_blobs(500, 1))], "class_rates": {0: 0.001}},
            "needs 999 images",
        ),
        (
            {"normal": [Batch(*generate_blobs(8, 1)), Batch(generate_blobs(500, 2)[0])]},
            "needs 99 labeled images .* there are 8",
        ),
        ({"normal": []}, "no normal images"),
        ({"normal": [Batch(np.zeros((9, 5, 5)))]}, "shape"),
    ],
)
def test_an_invalid_calibration_is_refused_with_its_cause(blob_model, options, cause):
    with pytest.raises(InputError, match=cause):
        calibrate_model(blob_model, **options)


def test_the_rate_is_loosened_only_on_request(blob_model):
    loose = calibrate_model(blob_model, [Batch(*generate_blobs(19, 1))], false_alarm_rate=0.05)
    assert loose.manifest.false_alarm_rate == 0.05

    small = train_model(*generate_blobs(200, 0), epochs=1)
    assert small.manifest.false_alarm_rate == 0.025
    with pytest.raises(InputError, match="needs 39 images"):
        calibrate_model(small, [Batch(*generate_blobs(38, 1))])
    for count, rate in ((39, 0.025), (99, 0.01)):
        assert (
            calibrate_model(small, [Batch(*generate_blobs(count, 1))]).manifest.false_alarm_rate
            == rate
        )
