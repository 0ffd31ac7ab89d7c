"""The `crop` and `photo` presets through every command, the queue and the review page.

The commands run in this process, which avoids importing torch for each.
"""

import json
import logging
import re
from pathlib import Path

import numpy as np
import pytest
from flask import Flask
from msgspec.structs import replace
from PIL import Image
from typer.testing import CliRunner

from oddsift import Client, Detector
from oddsift.artifacts.model_directory import write_model
from oddsift.visualization.overlays import draw_overlay
from oddsift_cli.main import app
from oddsift_server.review import page
from oddsift_server.review.traffic import TrafficMonitor
from oddsift_trainer.config.preset_loader import load_training_config
from oddsift_trainer.train import train_model
from photo_support import load_photo_config
from support import assert_same_verdicts, write_images


def generate_frames(row_count, shape, seed):
    """Return noisy frames of one scene."""
    scene = 110 + 50 * (np.indices(shape).sum(0) // 6 % 2)
    return np.random.default_rng(seed).normal(scene, 4, (row_count, *shape)).astype(np.uint8)


def train_crop_model():
    config = load_training_config("crop")
    encoder, autoencoder = (
        replace(part, training=replace(part.training, batch_size=8, epochs=1, min_steps=5))
        for part in (config.encoder, config.autoencoder)
    )
    config = replace(config, encoder=encoder, autoencoder=autoencoder)
    return train_model(generate_frames(60, (32, 24), 0), preset=config, device="cpu")


def train_photo_model():
    """The frames are large enough for the pages to show them as photos."""
    config = load_photo_config(Path())
    return train_model(generate_frames(30, (136, 144), 0), preset=config, device="cpu")


@pytest.fixture
def run_command(redis_server, tmp_path, monkeypatch):
    monkeypatch.setattr(logging.Logger, "setLevel", lambda *_: None)
    monkeypatch.chdir(tmp_path)

    def run_and_get_output(line):
        result = CliRunner().invoke(app, line.split(), env={"ODDSIFT_REDIS": redis_server.url})
        assert result.exit_code == 0, (line, result.output, result.exception)
        return result.stdout

    return run_and_get_output


@pytest.mark.parametrize("create_model", [train_crop_model, train_photo_model])
def test_the_preset_works_through_every_interface(
    create_model, run_command, redis_server, queue, drain_jobs, monkeypatch
):
    write_model(model := create_model(), Path("model"))
    shape = model.manifest.input.shape
    normal, defective = generate_frames(24, shape, 1), generate_frames(2, shape, 2)
    defective[0], defective[1, : shape[0] // 2] = 0, 255
    for name, images in (("normal", normal), ("defective", defective)):
        write_images(Path(name), {f"{index:02}.png": image for index, image in enumerate(images)})

    run_command("calibrate normal --model model --false-alarm-rate 0.2")
    detector = Detector.load("model", "cpu")
    expected = detector.score(defective)
    assert (expected.outlier.all(), detector.version != model.manifest.version) == (True, True)

    output = run_command("scan defective --model model --maps maps --format jsonl")
    rows = [*map(json.loads, output.splitlines())]
    assert [row["score"] for row in rows] == expected.score.tolist()
    with Image.open(rows[1]["map"]) as overlay:
        anomaly_map = detector.explain(defective).error[1]
        np.testing.assert_array_equal(overlay, draw_overlay(defective[1], anomaly_map, None, 256))

    evaluation = json.loads(
        run_command("evaluate normal --model model --outliers defective --json")
    )
    assert evaluation["outliers"][0]["recall"] == 1
    run_command("report defective --model model")
    assert Path("report.html").read_text().count('alt="its anomaly map"') == 4

    run_command("publish model --force")  # So short a training may be near chance.
    (job_id,) = run_command("submit defective").split()
    drain_jobs(detector)
    with Client(redis_server.url) as client:
        assert_same_verdicts(client.result(job_id), expected)

    # These threads would outlive the test.
    monkeypatch.setattr(TrafficMonitor, "_sample_forever", lambda _: None)
    monkeypatch.setattr(page._ReviewPage, "warm_up_caches", lambda _: None)
    web_app = Flask(__name__, static_folder=None)
    web_app.register_blueprint(page.create_review_blueprint(queue))
    html = web_app.test_client().get("/").text
    for path in re.findall(r'class="deferred" href="(.*?)"', html):
        html += web_app.test_client().get(f"/{path}").text
    assert html.count('alt="anomaly map"') == 2
