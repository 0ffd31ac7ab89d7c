"""Directories of image files: discovery, labels and input inference."""

import os
import re
import unicodedata
from types import SimpleNamespace

import numpy as np
import pytest

from oddsift.readers import progress
from oddsift.readers.chunks import ReadOptions
from oddsift.schema.labels import LabelEncoder
from oddsift.schema.model_input import CenterDigit, ImageInput, Resize
from oddsift_trainer.config.preset_selection import ConfigRequest
from oddsift_trainer.data.input_inference import InputOverrides
from oddsift_trainer.data.training_set import read_training_set
from support import read_files, write_images

DIGIT_MANIFEST = SimpleNamespace(
    input=ImageInput((28, 28), "dark", CenterDigit(20)),
    label_encoder=LabelEncoder(tuple(range(10))),
)
IMAGE = np.eye(28, dtype=np.uint8)


def write_files(root, *names):
    return write_images(root, dict.fromkeys(names, IMAGE))


def read_for_training(*paths, overrides=None, **options):
    return read_training_set(
        paths,
        ReadOptions(**options),
        overrides or InputOverrides(),
        progress.ReadProgress(),
        ConfigRequest("default"),
    )


def test_image_files_are_found_by_extension_or_content_and_other_files_are_ignored(
    tmp_path, caplog
):
    names = ["a.JPG", "b.Png", "no suffix", "scan.001", "v1.2/deep/c.tiff"]
    root = write_files(tmp_path / ".hidden" / "set.v2", *names)
    write_files(root, ".thumbnails/a.png", "._a.JPG", "__MACOSX/a.png")
    for name in (".DS_Store", "Thumbs.db", "notes.txt"):
        (root / name).write_text("not an image")
    (root / "v1.2" / "loop").symlink_to(root)
    os.mkfifo(root / "pipe.png")
    with caplog.at_level("INFO"):
        result = read_files([root], DIGIT_MANIFEST)
    assert (result.sources, result.skipped) == ([str(root / name) for name in names], 0)
    assert "ignored 2 other files" in caplog.text


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["3/a.png", "7/batch/1/a.png", "unsorted/a.png"], ["3", "7", None]),
        (["a.png", "testing/7/a.png"], [None, "7"]),
        (["1/a.png", "12/a.png", "2/a.png"], [None] * 3),
        (["2024/3/5/a.png"], [None]),
    ],
)
def test_class_directories_are_labels_and_date_directories_are_not(tmp_path, names, labels):
    assert read_files([write_files(tmp_path, *names)], DIGIT_MANIFEST).labels == labels
    assert set(read_files([tmp_path], DIGIT_MANIFEST, ignore_labels=True).labels) == {None}


def test_class_directory_matches_in_any_case_and_unicode_form(tmp_path):
    manifest = SimpleNamespace(
        input=ImageInput((8, 12, 3), "dark", Resize()), label_encoder=LabelEncoder(("=red", "blå"))
    )
    write_files(tmp_path, unicodedata.normalize("NFD", "BLÅ/a.png"))
    assert read_files([tmp_path], manifest).labels == ["blå"]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["cat/a.png", "dog/2023/a.png", "dog/b.png"], ["cat", "dog", "dog"]),
        (["10/a.png", "2/a.png"], [10, 2]),
        (["007/a.png", "7/a.png"], ["007", "7"]),
        (["zip/set/test/a/a.png", "zip/set/train/b/a.png", "zip/set/train/c/a.png"], ["b", "c"]),
        (["car/a.png", "train/a.png"], ["car", "train"]),
        (["test/a.png", "train/a.png"], [None]),
        (["good/a.png"], ["good"]),
        (["a.png", "b.png"], [None, None]),
    ],
)
def test_training_infers_classes_from_directories(tmp_path, names, labels):
    assert read_for_training(write_files(tmp_path, *names)).labels == labels


def test_labels_from_names_uses_the_file_name_prefix(tmp_path, caplog):
    write_files(tmp_path, "3-1.png", "7_a b.png", "9.png", "cat.12.png", "dog12.png")
    assert read_for_training(tmp_path, labels_from_names=True).labels == [*"379", "cat", "dog"]
    assert set(read_files([tmp_path], DIGIT_MANIFEST).labels) == {None}
    result = read_files([tmp_path], DIGIT_MANIFEST, labels_from_names=True)
    assert (result.labels, result.skipped) == ([*"379"], 2)
    assert "cat.12.png: unknown label 'cat'" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "a.png,3\nsub/b.png,7\n",
        "\ufeffLabel;File Name\r\n\r\n3.0;A.PNG\r\n7.0;.\\sub\\b.png\r\n",
        "Batch 9\n\nid,by,class\na,Kim,3\nb,Kim,7\nc,Kim,\n",
        "Datei\tZiffer\npictures/a.png\t3\npictures/sub/b.png\t7\nother/c.png\t1\n",
    ],
)
def test_labels_are_read_from_csv_variants(tmp_path, text):
    root = write_files(tmp_path / "pictures", "a.png", "c.png", "sub/b.png")
    (labels_path := tmp_path / "y.csv").write_bytes(text.encode())
    assert read_files([root], DIGIT_MANIFEST, labels_file=labels_path).labels == ["3", None, "7"]
    labels_path.rename(root / "labels.csv")
    assert read_files([root], DIGIT_MANIFEST).labels == ["3", None, "7"]
    assert read_for_training(root).labels == [3, 7]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.png,1\n", "matches .* and another image file"),
        ("x/a.png,1\nx/a.png,2\n", "line 2 gives 'x/a.png' a second label"),
        ("b.png,1\n", "names none of the image files"),
        ("x/a.png,1,2\n", "--label-column"),
    ],
)
def test_invalid_label_file_rejects_its_directory(tmp_path, caplog, text, cause):
    (write_files(tmp_path, "x/a.png", "y/a.png") / "labels.csv").write_text(text)
    assert read_files([tmp_path], DIGIT_MANIFEST).rows == []
    assert re.search(cause, caplog.text)


def test_training_infers_the_input_shape_unless_overridden(tmp_path):
    photo = np.zeros((600, 800, 3), np.uint8) + np.uint8([200, 220, 250])
    write_images(tmp_path, {"a.png": photo, "b.png": photo[::2, ::2]})
    for overrides, expected in {
        InputOverrides(): ImageInput((55, 74, 3), "light", Resize()),
        InputOverrides(size=(8, 12), color=False): ImageInput((8, 12), "light", Resize()),
        InputOverrides(preparation="digit"): ImageInput(
            (28, 28), "dark", CenterDigit(20, keeps_defects=True)
        ),
    }.items():
        training_set = read_for_training(tmp_path, overrides=overrides)
        assert (training_set.input_spec, training_set.rows.shape[1]) == (
            expected,
            expected.value_count,
        )


def test_read_progress_is_logged(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(progress, "_FIRST_REPORT_SECONDS", 0)
    with caplog.at_level("INFO"):
        read_files([write_files(tmp_path, "a.png", "b.png")], DIGIT_MANIFEST)
    assert re.search(r"reading 2 image files: 100%", caplog.text)
