"""The report holds the right examples and metrics, and a browser shows them."""

import numpy as np
import pytest
from PIL import Image

from oddsift import Batch
from oddsift.artifacts.model_directory import write_model
from oddsift_trainer.report.page import write_report
from oddsift_trainer.report.report_data import collect_report_data
from oddsift_trainer.train import train_model
from support import INJECTION_TEXT, generate_blobs, generate_parts, run_oddsift, write_images

ALL_SECTIONS = [
    "extremes",
    "reconstructions",
    "scores",
    "roc",
    "router",
    "labels",
    "codes",
    "losses",
]


@pytest.fixture(scope="module")
def open_page(browser):
    def open_path(path, width=1200):
        page, requests = browser.new_page(viewport={"width": width, "height": 900}), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page

    return open_path


def get_sections(page):
    return page.evaluate("[...document.querySelectorAll('section')].map(section => section.id)")


def test_the_examples_are_the_extremes_of_all_batches_and_the_injected_label_errors(
    model, detector, digits, labels
):
    claims, mislabeled = labels.astype(int), np.arange(0, 3000, 250)
    claims[mislabeled] = (claims[mislabeled] + 5) % 10
    chunks = np.array_split(np.arange(len(digits)), 7)
    batches = [
        Batch(digits[chunk] / 255 if chunk[0] % 2 else digits[chunk], claims[chunk])
        for chunk in chunks
    ]
    report, scores = (
        collect_report_data(model, batches, {}, "cpu"),
        detector.score(digits, claims).score,
    )

    for label, best, worst in report.extremes:
        (members,) = np.nonzero(claims == label)
        order = [f"#{index}" for index in members[scores[members].argsort()]]
        assert [example.source for example in best] == order[:5]
        assert [example.source for example in worst] == order[::-1][:5]
    predictions = {int(example.source[1:]): example.routed_label for example in report.mislabeled}
    assert sum(predictions.get(index) == labels[index] for index in mislabeled) >= 10
    worst_example = report.worst_examples[0]
    np.testing.assert_allclose(worst_example.original, digits[scores.argmax()] / 255, atol=1e-6)
    np.testing.assert_allclose(
        worst_example.error, (worst_example.original - worst_example.reconstruction) ** 2, atol=1e-6
    )
    assert report.embeddings.values.shape == (1500, 12)


def test_the_metrics_exclude_training_rows(model, sample, digits, labels):
    training_batch = Batch(sample["train_images"][:500], sample["train_labels"][:500])
    report = collect_report_data(
        model, [training_batch, Batch(digits[:300], labels[:300])], {}, "cpu"
    )
    assert 350 < report.training_row_count < 450
    assert len(report.scores.values) == report.row_count - report.training_row_count
    assert np.sum(report.evaluation.router.confusion) == len(report.scores.values)


def test_the_command_writes_a_complete_page_and_its_figures(
    open_page, tmp_path, model_directory, detector, digits, labels, clothes
):
    np.savez(data := tmp_path / "normal.npz", images=digits, labels=labels)
    np.save(outlier_path := tmp_path / "odd.npy", clothes)
    options = (
        "--model",
        model_directory,
        "--outliers",
        outlier_path,
        "--figures",
        tmp_path / "figures",
    )
    assert ".html" in run_oddsift("report", data, *options, "--out", data, status=2).stderr
    run_oddsift("report", data, *options, "--out", tmp_path / "r.html")

    page = open_page(tmp_path / "r.html")
    assert get_sections(page) == ALL_SECTIONS
    assert page.locator("#extremes img").count() == 100
    cards = page.locator(".cards").first.inner_text()
    for mask in (
        detector.score(digits, labels).outlier,
        detector.score(digits).label == labels,
        detector.score(clothes).outlier,
    ):
        assert f"{mask.mean():.1%}" in cards
    open_page(tmp_path / "r.html", width=400)
    figures = list((tmp_path / "figures").glob("*.png"))
    assert len(figures) == len(ALL_SECTIONS)
    assert all(np.asarray(Image.open(path).convert("L")).std() > 10 for path in figures)


def test_a_hundred_classes_are_collapsed_and_their_names_are_escaped(open_page, tmp_path):
    rng = np.random.default_rng(0)
    names = np.array(
        [INJECTION_TEXT, "_hidden", "\x1b[2J", *(f"part {n}" for n in range(97))]
    ).repeat(8)
    images = rng.integers(0, 200, (100, 5, 5, 3)).repeat(8, 0) + rng.integers(0, 50, (800, 5, 5, 3))
    images = images.astype(np.uint8)
    model = train_model(images, names, epochs=20, trust_data=True)
    batch = Batch(images, names, [INJECTION_TEXT] * 800)
    write_report(model, tmp_path / "r.html", [batch], {INJECTION_TEXT: [Batch(~images)]})

    page = open_page(tmp_path / "r.html")
    assert get_sections(page) == ALL_SECTIONS
    assert page.locator("#extremes tr:visible").count() == 1 + 12
    page.click("#extremes summary")
    assert INJECTION_TEXT in page.locator("#extremes .name").all_inner_texts()
    assert page.locator("#extremes .source").first.inner_text() == INJECTION_TEXT
    assert "oddsift report" in page.title()


def test_a_table_shows_its_rows(open_page, tmp_path, table_model):
    rows, kinds = generate_parts(300, seed=2)
    kinds[7] = {"bolt": "nut", "nut": "bolt"}[kinds[7]]
    write_report(table_model, tmp_path / "r.html", [Batch(rows, kinds)], {"x": [Batch(rows * 2)]})
    page = open_page(tmp_path / "r.html")
    assert get_sections(page) == ALL_SECTIONS
    assert "clock rate" in page.locator("#extremes").inner_text()
    assert page.locator("#labels .source").all_inner_texts() == ["#7"]


def test_one_class_one_image_or_no_data_gets_the_applicable_sections(open_page, tmp_path):
    images, _ = generate_blobs(500, 0)
    write_model(model := train_model(images, epochs=2, trust_data=True), tmp_path / "model")
    write_images(tmp_path / "in", {"a.png": np.zeros((9, 9), np.uint8)})
    run_oddsift(
        "report", tmp_path / "in", "--model", tmp_path / "model", "--out", tmp_path / "r.html"
    )
    page = open_page(tmp_path / "r.html")
    assert get_sections(page) == ["extremes", "reconstructions", "scores", "codes", "losses"]
    assert "a.png" in page.locator("#extremes").inner_text()

    write_report(model, tmp_path / "r.html")
    assert get_sections(open_page(tmp_path / "r.html")) == ["scores", "losses"]
