"""Digit preparation keeps normal scans normal, and anomalies detectable, for a trained model."""

import io
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from benchmarks.detection.scanner import SCANNERS, simulate_scans
from oddsift import Client, ModelError
from oddsift.imaging.centering import center_digit
from support import encode_image, get_shared_dataset


@pytest.mark.parametrize("scanner", SCANNERS)
def test_scans_get_nearly_the_same_verdicts_as_their_digits(detector, digits, scanner):
    expected = detector.score(digits[:100])
    verdicts = detector.score(detector.prepare(simulate_scans(digits[:100], **SCANNERS[scanner])))
    assert (verdicts.label == expected.label).mean() >= 0.93
    assert verdicts.outlier.sum() <= expected.outlier.sum() + 5


def test_external_handwriting_is_classified_by_a_small_model(detector):
    """The `scans` benchmark requires 28 correct labels from the full model."""
    paths = sorted(get_shared_dataset("digits32").glob("*.png"))
    verdicts = detector.score(detector.prepare(paths))
    assert (verdicts.label == [int(path.name[0]) for path in paths]).sum() >= 25
    assert verdicts.outlier.sum() <= 2


def test_thin_stroke_on_a_large_page_is_classified(detector):
    page = Image.new("L", (2480, 3508), 235)
    ImageDraw.Draw(page).line([(1700, 410), (1990, 400), (1830, 850)], 40, 5)
    ImageDraw.Draw(page).ellipse((300, 3000, 306, 3006), 0)
    verdicts = detector.score(detector.prepare(page))
    assert (verdicts.label[0], verdicts.outlier[0]) == (7, False)


@pytest.mark.parametrize(
    "foreground_level", [235, 200, 160], ids=["empty", "very faint", "low contrast"]
)
def test_faint_or_empty_scan_is_an_outlier(detector, digits, foreground_level):
    pages = simulate_scans(
        digits[:50],
        background=235,
        foreground=foreground_level,
        noise=4,
        jpeg_quality=70,
        shading=0.1,
    )
    assert detector.score(detector.prepare(pages)).outlier.all()


@pytest.mark.parametrize(
    "blob_sizes", [[(2, 2)], [(1, 4)], [(30, 40)], [(120, 90)], [(9, 9), (9, 9)]]
)
def test_specks_and_blobs_are_outliers(detector, blob_sizes):
    page = Image.new("L", (400, 300), 230)
    for position, (width, height) in enumerate(blob_sizes, 1):
        ImageDraw.Draw(page).ellipse((150, 80 * position, 150 + width, 80 * position + height), 20)
    assert detector.score(detector.prepare(page)).outlier.all()


@pytest.mark.parametrize("columns", [slice(0, 6), slice(0, 40), slice(-25, None), slice(130, 133)])
def test_empty_page_with_a_dark_edge_or_a_streak_is_an_outlier(detector, columns):
    page = np.random.default_rng(0).normal(225, 4, (300, 240)).astype(np.uint8)
    page[:, columns] = 25
    assert detector.score(detector.prepare(encode_image(page, "JPEG"))).outlier.all()


def test_dark_edge_is_cropped_but_the_bar_of_a_tightly_cropped_seven_is_not(detector, digits):
    digit = np.kron(~digits[0], np.ones((6, 6), np.uint8))
    with_edge = np.pad(digit, ((0, 0), (20, 0)))
    np.testing.assert_array_equal(*detector.prepare([encode_image(with_edge), encode_image(digit)]))
    seven = Image.new("L", (70, 100), 255)
    ImageDraw.Draw(seven).line([(0, 4), (70, 4), (25, 100)], 0, 11)
    sevens = [seven, ImageOps.expand(seven.resize((420, 600)), 100, 255)]
    assert detector.score(detector.prepare(sevens)).label.tolist() == [7, 7]


@settings(max_examples=400)
@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=40)), st.integers(1, 4))
@example(np.array([[0, 17]], np.uint8), 1)
def test_center_digit_returns_the_requested_shape_for_any_page(page, scale):
    digit = center_digit(page.repeat(scale, 0).repeat(scale, 1), (28, 28), 20, keeps_defects=True)
    assert (digit.shape, digit.dtype) == ((28, 28), np.uint8)


def test_client_prepares_like_the_detector_without_importing_torch(
    redis_server, client, detector, digits, tmp_path
):
    (path := tmp_path / "a.jpg").write_bytes(simulate_scans(digits[:1], jpeg_quality=80)[0])
    code = """if True:
        import sys, numpy, oddsift
        sys.stdout.buffer.write(oddsift.Client(sys.argv[1]).prepare(sys.argv[2:]).tobytes())
        assert "torch" not in sys.modules"""
    output = subprocess.check_output([sys.executable, "-uc", code, redis_server.url, path])
    assert output == detector.prepare(path).tobytes()
    with pytest.raises(ModelError, match="publish"):
        Client(redis_server.url, "another").prepare(path)


def test_a_camera_fault_in_a_file_is_named(detector, digits):
    rng = np.random.default_rng(0)
    scans = simulate_scans(digits[:20], 60, 10, background=225, foreground=35, noise=2)
    pages = [Image.open(io.BytesIO(scan)) for scan in scans]

    def create_pages(levels, noise):
        arrays = rng.normal(levels, noise, (70, 70, 20)).clip(0, 255).astype(np.uint8).T
        return [*map(Image.fromarray, arrays)]

    faults = {
        "dead_frame": create_pages(np.linspace(0, 255, 20), 1.5),
        "noise_frame": create_pages(128, 60),
        "dark_frame": [page.point(lambda level: level * 0.04) for page in pages],
        "defocused": [page.filter(ImageFilter.GaussianBlur(9)) for page in pages],
    }
    for name, images in faults.items():
        verdicts = detector.score(detector.prepare(images))
        assert verdicts.outlier.all()
        assert (verdicts.reason == name).mean() >= 0.8, verdicts.reason
