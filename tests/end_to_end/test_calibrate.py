"""`oddsift calibrate`."""

import shutil

import numpy as np
import pytest

from oddsift import Detector
from oddsift.artifacts.model_directory import read_model
from support import run_oddsift


def flag_images(model, images, labels=None):
    return Detector(model).score(images, labels).outlier


def test_the_command_recalibrates_in_place_or_into_a_copy(
    model_directory, tmp_path, digits, labels
):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    np.savez(tmp_path / "fresh.npz", x=digits, y=labels)
    rates = ("--false-alarm-rate", 0.05, "--class-rate", "7=0.2")
    process = run_oddsift("calibrate", tmp_path / "fresh.npz", "--model", directory, *rates)
    model = read_model(directory)
    assert model.manifest.version == process.stdout.strip()
    flags = flag_images(model, digits, labels)
    assert flags[labels != 7].mean() == pytest.approx(0.05, abs=0.01)
    assert flags[labels == 7].mean() == pytest.approx(0.2, abs=0.02)

    run_oddsift(
        "calibrate", "--model", directory, "--out", tmp_path / "copy", "--class-rate", "1=0.3"
    )
    assert read_model(tmp_path / "copy").manifest.calibration.class_rates == {7: 0.2, 1: 0.3}
    refused = run_oddsift("calibrate", "--model", directory, "--false-alarm-rate", 1e-5, status=1)
    assert "needs 99,999" in refused.stderr
    assert read_model(directory) == model


def test_the_command_refuses_a_small_sample_and_changes_nothing(model_directory, tmp_path, digits):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    np.save(tmp_path / "few.npy", digits[:8])
    refused = run_oddsift("calibrate", tmp_path / "few.npy", "--model", directory, status=1)
    assert "needs 99 images" in refused.stderr
    assert read_model(directory) == read_model(model_directory)
