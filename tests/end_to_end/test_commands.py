import csv
import io
import json
import tomllib

import numpy as np
import pytest

from oddsift.artifacts.model_directory import write_model
from oddsift_trainer.train import train_model
from support import ROOT, generate_blobs, run_oddsift, wait_until, write_idx


@pytest.fixture
def input_files(tmp_path, digits, labels, clothes):
    write_idx(tmp_path / "a-labels-idx1-ubyte", labels[:300])
    np.savez(tmp_path / "b.npz", images=clothes[:7] / 255)
    return [write_idx(tmp_path / "a-images-idx3-ubyte", digits[:300]), tmp_path / "b.npz"]


def test_scan_prints_the_detectors_verdicts(input_files, model_directory, detector, digits, labels):
    for options, claimed_labels in [((), labels[:300]), (("--no-labels",), None)]:
        result = run_oddsift(
            "scan", *input_files, "--model", model_directory, "--format", "jsonl", *options
        )
        rows = [json.loads(line) for line in result.stdout.splitlines()]
        assert [(row["source"], row["index"]) for row in rows] == [
            (str(path), index)
            for path, image_count in zip(input_files, (300, 7), strict=True)
            for index in range(image_count)
        ]
        expected = detector.score(digits[:300], claimed_labels)
        for field in ("label", "mse", "score", "outlier", "reason"):
            assert [row[field] for row in rows[:300]] == getattr(expected, field).tolist()


@pytest.mark.parametrize("row_format", ["table", "csv"])
def test_submit_wait_prints_the_same_rows_as_scan(
    redis_server, client, worker, input_files, model_directory, row_format
):
    scanned = run_oddsift("scan", *input_files, "--model", model_directory, "--format", row_format)
    options = ("--wait", "--batch-size", 64, "--format", row_format, "--redis", redis_server.url)
    assert run_oddsift("submit", *input_files, *options).stdout == scanned.stdout
    assert len(scanned.stdout.splitlines()) == 1 + 307
    assert f"{input_files[1]}#1" in [outlier.source for outlier in client.outliers(timeout=0)]


def test_the_table_stays_aligned_with_long_class_names(tmp_path):
    images, classes = generate_blobs(200, seed=0)
    model = train_model(images, np.where(classes, "a", "ankle boot"), epochs=1)
    write_model(model, tmp_path / "model")
    np.save(tmp_path / "a.npy", images)
    result = run_oddsift("scan", tmp_path / "a.npy", "--model", tmp_path / "model")
    lines = result.stdout.splitlines()
    assert {line.index(str(tmp_path)) for line in lines[1:]} == {lines[0].index("source")}


def test_version_flag_prints_the_package_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert run_oddsift("--version").stdout == f"{project['version']}\n"


def test_status_reflects_publish_submit_and_worker_progress(
    redis_server, start_worker, input_files, model_directory, detector
):
    env = {"ODDSIFT_REDIS": redis_server.url}
    assert "no model is published" in run_oddsift("status", env=env).stderr
    assert run_oddsift("publish", model_directory, env=env).stdout == f"{detector.version}\n"
    submitted = run_oddsift("submit", *input_files, "--batch-size", 100, env=env)
    assert len(submitted.stdout.split()) == 4
    assert "no worker is running" in submitted.stderr
    assert "4 queued" in run_oddsift("status", env=env).stdout

    worker = start_worker()
    wait_until(lambda: "4 finished" in run_oddsift("status", env=env).stdout)
    status = json.loads(run_oddsift("status", "--json", env=env).stdout)
    assert (status["model"], status["queued"], status["finished"]) == (detector.version, 0, 4)
    (registered,) = status["workers"]
    assert (registered["name"], registered["device"]) == (worker.name, "cpu")


def test_formulas_and_control_characters_in_names_are_escaped(tmp_path, color_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(color_model, "model")
    name = "@sum,;=1\x1b[2J.npz"
    np.savez(name, images=np.zeros((1, 8, 12, 3), np.uint8), labels=["=red"])
    csv_output = run_oddsift("scan", name, "--model", "model", "--format", "csv").stdout
    (row,) = csv.DictReader(io.StringIO(csv_output))
    assert (row["source"], row["label"]) == ("'@sum,;'=1\x1b[2J.npz", "'=red")
    table_result = run_oddsift("scan", name, f"absent{name}", "--model", "model", status=3)
    assert "\x1b" not in table_result.stdout + table_result.stderr


def test_common_usage_errors_name_their_cause(
    redis_server, client, input_files, model_directory, tmp_path
):
    np.save(tmp_path / "large.npy", np.zeros((2, 32, 32), np.uint8))
    (tmp_path / "notes.txt").write_text("hello")
    arguments_by_cause = {
        "is not a model directory": ("publish", tmp_path),
        "absent: No such file": ("submit", tmp_path / "absent"),
        "large.npy: wrong shape": ("submit", tmp_path / "large.npy"),
        "no rows of numbers": ("submit", tmp_path / "notes.txt"),
        "holds no PNG": ("submit", tmp_path),
        "queue name": ("status", "--queue", "a'b"),
        "can't reach Redis": ("worker", "--redis", f"unix://{tmp_path}/absent.sock"),
    }
    for cause, arguments in arguments_by_cause.items():
        assert (
            cause
            in run_oddsift(*arguments, status=1, env={"ODDSIFT_REDIS": redis_server.url}).stderr
        )
    assert client.status().queued == 0


def test_setting_precedence_is_flag_then_environment_then_file(redis_server, tmp_path):
    settings = tmp_path / "oddsift.yaml"
    settings.write_text(f"redis: {redis_server.url}\r\nQueue: 007\r\nmetrics-port: 1", "utf-8-sig")

    def resolve_queue_name(*flags, **env):
        result = run_oddsift("--settings", settings, "status", "--json", *flags, env=env)
        return json.loads(result.stdout)["queue"]

    assert resolve_queue_name() == "007"
    assert resolve_queue_name(ODDSIFT_QUEUE="env") == "env"
    assert resolve_queue_name("--queue", "flag", ODDSIFT_QUEUE="env") == "flag"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("queu: a", "unknown setting"),
        ("queu:", "queu"),
        ("queue: a\nQueue: b", "twice"),
        ("- a", "name: value"),
        pytest.param("queue: " + "[" * 200_000, "nested more than 32", id="deep"),
        ("redis: 'hunter2", "not valid YAML"),
    ],
)
def test_an_invalid_settings_file_is_rejected_with_its_cause(tmp_path, text, cause):
    (tmp_path / "s.yaml").write_text(text)
    env = {"ODDSIFT_REDIS": f"unix://{tmp_path}/absent.sock"}
    stderr = run_oddsift("--settings", tmp_path / "s.yaml", "status", status=1, env=env).stderr
    assert cause in stderr
    assert "hunter2" not in stderr


def test_help_shows_no_password(tmp_path):
    (tmp_path / "s.yaml").write_text("redis: unix://:hunter2@/a")
    env = {"ODDSIFT_REDIS": "unix://:hunter2@/a", "COLUMNS": "200"}
    help_text = run_oddsift("--settings", tmp_path / "s.yaml", "status", "--help", env=env).stdout
    assert "ODDSIFT_REDIS" in help_text
    assert "hunter2" not in help_text
