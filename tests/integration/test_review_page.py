"""The review page's cards, for models with and without a reconstruction."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from flask import Flask

from oddsift import Client, Detector
from oddsift.queue.models import publish_model
from oddsift.visualization.overlays import draw_overlay
from oddsift.visualization.thumbnails import create_thumbnail, encode_data_uri
from oddsift_server.review import cards, page
from oddsift_server.review.traffic import TrafficMonitor
from support import generate_parts, wait_until

STRIPES = np.indices((1, 8, 12, 3))[1].astype(np.float32) % 2


@pytest.fixture
def open_page(redis_server, queue, drain_jobs, monkeypatch):
    """Score `inputs`, and return the page's Flask application."""
    # These threads would outlive the test.
    monkeypatch.setattr(TrafficMonitor, "_sample_forever", lambda _: None)
    monkeypatch.setattr(page._ReviewPage, "warm_up_caches", lambda _: None)

    def score_and_open(model, inputs):
        publish_model(queue, model)
        with Client(redis_server.url) as client:
            client.submit(inputs)
        drain_jobs(Detector(model, "cpu"))
        app = Flask(__name__, static_folder=None)
        app.register_blueprint(page.create_review_blueprint(queue))
        return app

    return score_and_open


@pytest.fixture
def render_page(open_page, monkeypatch):
    """Score `inputs`, and return the page's HTML with `overrides` applied to the explanation."""

    def score_and_render(model, inputs, **overrides):
        explain = Detector.explain
        monkeypatch.setattr(Detector, "explain", lambda *args: replace(explain(*args), **overrides))
        response = open_page(model, inputs).test_client().get("/")
        assert response.status_code == 200
        return response.text

    return score_and_render


def find_images(html):
    return {caption: uri for uri, caption in re.findall(r'<img src="(.*?)" alt="(.*?)">', html)}


def test_with_a_reconstruction_the_overlay_shows_the_residual(render_page, color_model):
    explanation = Detector(color_model, "cpu").explain(STRIPES)
    (error,), (reconstruction,) = explanation.error, explanation.reconstruction
    assert find_images(render_page(color_model, STRIPES)) == {
        "image": encode_data_uri(create_thumbnail(STRIPES[0])),
        "reconstruction": encode_data_uri(create_thumbnail(reconstruction)),
        "anomaly map": encode_data_uri(draw_overlay(STRIPES[0], error, reconstruction, 96)),
    }


def test_without_a_reconstruction_the_overlay_shows_the_anomaly_map(render_page, color_model):
    gradient = np.linspace(0, 3, 96, dtype=np.float32).reshape(1, 8, 12)
    html = render_page(color_model, STRIPES, reconstruction=None, error=gradient)
    assert find_images(html) == {
        "image": encode_data_uri(create_thumbnail(STRIPES[0])),
        "anomaly map": encode_data_uri(draw_overlay(STRIPES[0], gradient[0], None, 96)),
    }


def test_a_slow_models_maps_are_deferred_cached_and_limited_to_two_requests(
    open_page, color_model, monkeypatch
):
    monkeypatch.setattr(cards, "measure_row_seconds", lambda _: 0.1)
    app = open_page(color_model, STRIPES.repeat(4, 0))
    explain, row_counts, can_finish = Detector.explain, [], threading.Event()

    def explain_when_released(detector, images, labels):
        row_counts.append(len(images))
        assert can_finish.wait(10)
        return explain(detector, images, labels)

    def fetch_path(path):
        return app.test_client().get(f"/{path}")

    monkeypatch.setattr(Detector, "explain", explain_when_released)
    paths = re.findall(r'class="deferred" href="(.*?)"', html := fetch_path("").text)
    assert (len(paths), [*find_images(html)], row_counts) == (4, ["image"], [])
    with ThreadPoolExecutor(2) as pool:
        responses = pool.map(fetch_path, paths[:2])
        wait_until(lambda: row_counts == [1, 1])
        assert [fetch_path(path).status_code for path in (paths[2], "", "live")] == [429, 200, 200]
        can_finish.set()
        assert all("anomaly map" in find_images(response.text) for response in responses)
    assert ("anomaly map" in fetch_path(paths[0]).text, row_counts) == (True, [1, 1])
    assert [fetch_path(f"cards/{number}").status_code for number in (1, 2**63)] == [404, 404]


def test_without_a_reconstruction_a_table_has_only_values_and_errors(render_page, table_model):
    row = generate_parts(1, seed=1)[0] + [0, 0, 1]
    html = render_page(table_model, row, reconstruction=None, error=np.float32([[4, 1, 9]]))
    assert re.findall(r">([^<>]+)</th>", html) == ["column", "value", "error"]
    cells = np.reshape(re.findall(r">([^<>]+)(?:</bdi>)?</td>", html), (3, 3))
    assert cells[:, 0].tolist() == ["clock rate", "length", "mass"]
    assert cells[:, 1].astype(float) == pytest.approx(row[0, [2, 0, 1]], abs=1e-4)
    assert cells[:, 2].tolist() == ["3", "2", "1"]
