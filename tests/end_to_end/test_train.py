"""`oddsift train`."""

import re
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from oddsift import Detector
from oddsift.artifacts.calibration_record import CalibrationRecord
from oddsift.artifacts.model_directory import read_model, write_model
from oddsift.queue.models import publish_model
from oddsift_trainer.config.preset_loader import list_presets
from support import (
    generate_blobs,
    get_shared_dataset,
    parse_json_rows,
    read_doc_examples,
    run_oddsift,
    write_idx,
)


def test_the_command_gives_one_model_for_one_seed_from_any_file_type(tmp_path, sample):
    images, labels = sample["train_images"][:1000], sample["train_labels"][:1000]
    write_idx(tmp_path / "a-labels-idx1-ubyte.gz", labels)
    np.savez(
        tmp_path / "keras.npz", x_train=images, y_train=labels, x_test=images[:9], y_test=labels[:9]
    )
    inputs = [
        [write_idx(tmp_path / "a-images-idx3-ubyte.gz", images)],
        [write_idx(tmp_path / "plain", images), "--labels", write_idx(tmp_path / "y", labels)],
        [tmp_path / "keras.npz"],
        [tmp_path / "keras.npz", "--seed", 1],
    ]
    options = ("--out", tmp_path / "model", "--epochs", 3, "--false-alarm-rate", 0.05)
    runs = [run_oddsift("train", *data, *options) for data in inputs]
    assert runs[0].stdout == runs[1].stdout == runs[2].stdout != runs[3].stdout
    assert "training on cpu" in runs[0].stderr
    assert "100%" in runs[0].stderr
    manifest = read_model(tmp_path / "model").manifest
    assert (manifest.version, manifest.false_alarm_rate) == (runs[3].stdout.strip(), 0.05)


def test_the_command_refuses_a_non_model_directory_before_it_trains(tmp_path, digits):
    data = write_idx(tmp_path / "digits", digits)
    assert "not a model directory" in run_oddsift("train", data, "--out", tmp_path, status=1).stderr
    mistyped = run_oddsift(
        "train", data, "--out", tmp_path / "model", "--preset", "acurate", status=1
    )
    assert "the presets are accurate, conv, crop" in mistyped.stderr
    assert list(tmp_path.iterdir()) == [data]


def test_iris_gets_nine_in_ten_of_its_held_out_rows(tmp_path):
    path = get_shared_dataset("iris") / "iris.csv"
    run_oddsift("train", path, "--preset", "iris", "--out", tmp_path / "model")
    model = read_model(tmp_path / "model")
    rows = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(4))
    species = np.loadtxt(path, str, delimiter=",", skiprows=1, usecols=4)
    is_held_out = CalibrationRecord.from_model(model).is_unseen(rows, model.manifest.input)
    assert len(set(species[is_held_out])) == 3
    assert is_held_out.mean() == pytest.approx(0.35, abs=0.02)
    assert (Detector(model).score(rows[is_held_out]).label == species[is_held_out]).mean() >= 0.9


def test_the_command_shows_progress_and_an_interrupt_leaves_the_earlier_model(
    tmp_path, color_model
):
    np.savez(tmp_path / "data.npz", *generate_blobs(600, 0))
    write_model(color_model, directory := tmp_path / "model")
    (config_path := tmp_path / "long.yaml").write_text("router: {training: {epochs: 100000}}")
    command = [
        sys.executable,
        "-m",
        "oddsift_cli",
        "train",
        tmp_path / "data.npz",
        "--out",
        directory,
    ]
    options = ["--preset", "dense", "--config", config_path, "--trust-data"]
    # A suite that runs in the background ignores SIGINT, which the child would inherit.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [*command, *options], stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint
    ) as training:
        lines = [
            next(line for line in training.stderr if stage in line)
            for stage in ("autoencoder:", "router:")
        ]
        training.send_signal(signal.SIGINT)
        assert "Traceback" not in training.stderr.read()
    assert re.search(r"100%, loss [\d.]+, validation [\d.]+", lines[0])
    assert re.search(r"\d+:\d\d:\d\d left", lines[1])
    assert training.returncode == 130
    assert read_model(directory) == color_model


def test_the_docs_and_the_help_name_every_preset_and_their_examples_load(load_config):
    help_text = run_oddsift("train", "--help", env={"COLUMNS": "300"}).stdout
    assert all(name in help_text for name in list_presets())
    configs = [*map(load_config, read_doc_examples("docs/presets.md", "yaml"))]
    assert len({repr(config) for config in configs}) == len(configs) >= 3


def test_iris_is_trained_scanned_and_served(redis_server, queue, start_worker, tmp_path):
    run_oddsift("train", get_shared_dataset("iris") / "iris.csv", "--out", tmp_path / "model")
    (new := tmp_path / "new.csv").write_text(
        "Species;Petal Width;Petal Length;Sepal Width;Sepal Length\n"
        "setosa;0,2;1,5;3,4;5,0\n;2,1;5,6;3,0;6,6\nvirginica;0,2;1,5;3,4;5,0\n;0,2;15;3,4;5,0\n"
    )
    scanned = run_oddsift("scan", new, "--model", tmp_path / "model", "--format", "jsonl")
    rows = parse_json_rows(scanned)
    assert [row["label"] for row in rows[:3]] == ["setosa", "virginica", "virginica"]
    assert [row["outlier"] for row in rows] == [False, False, True, True]
    publish_model(queue, read_model(tmp_path / "model"))
    start_worker()
    options = ("--wait", "--format", "jsonl", "--redis", redis_server.url)
    assert run_oddsift("submit", new, *options).stdout == scanned.stdout
