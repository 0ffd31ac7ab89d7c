"""`oddsift scan --maps`, and scanning on several threads."""

import json
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from oddsift import Detector, InputError
from oddsift.readers.chunks import InputChunk
from oddsift.visualization.overlays import draw_overlay
from oddsift_cli.commands import scan, scan_scoring
from oddsift_cli.settings import RowFormat
from support import STORED_MODELS, write_images

MODEL_DIRECTORY = STORED_MODELS / "color"


@pytest.fixture
def color_detector():
    return Detector.load(MODEL_DIRECTORY, "cpu")


@pytest.fixture
def images(color_detector):
    shape = (9, *color_detector.manifest.input.shape)
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.fixture
def run_scan(capfd, monkeypatch):
    # These would change the test process's settings.
    monkeypatch.setattr(scan, "load_torch", lambda: None)
    monkeypatch.setattr(sys, "setswitchinterval", lambda _: None)

    def scan_to_rows(*paths, maps=None, model=MODEL_DIRECTORY):
        scan.scan_files([*map(Path, paths)], model, format=RowFormat.JSONL, maps=maps, device="cpu")
        return [json.loads(line) for line in capfd.readouterr().out.splitlines()]

    return scan_to_rows


def test_each_image_gets_its_own_map_which_names_its_source(
    run_scan, color_detector, images, tmp_path, monkeypatch
):
    names = ["a/b.png", "a_b.png", "c/b.png", "é" * 120 + "/" + "é" * 120 + ".png", "-x\n.png"]
    # macOS rejects a name that is not UTF-8.
    names.append(os.fsdecode(b"\xff.png") if sys.platform == "linux" else "ff.png")
    write_images(tmp_path / "in", dict(zip(names, images, strict=False)))
    pages = [*map(Image.fromarray, images[6:8])]
    pages[0].save(tmp_path / "pages.tif", save_all=True, append_images=pages[1:])
    np.save(tmp_path / "array.npy", images[[8, 8]])
    monkeypatch.chdir(tmp_path / "in" / "a")
    paths, directory = ("..", tmp_path / "pages.tif", "../../array.npy"), Path("../maps")

    rows = run_scan(*paths, maps=directory)
    map_paths = [Path(row.pop("map")) for row in rows]
    assert (len(rows), sorted(map_paths)) == (10, sorted(directory.iterdir()))
    for row, path in zip(rows, map_paths, strict=True):
        with Image.open(path) as overlay:
            assert overlay.text == {"Source": row["source"], "Index": str(row["index"])}
        assert path.name[0].isalnum()
    assert map_paths[-1].name.startswith("array.npy-1-")
    explanation = color_detector.explain(images[8])
    expected = draw_overlay(images[8], explanation.error[0], explanation.reconstruction[0], 256)
    with Image.open(map_paths[-1]) as overlay:
        np.testing.assert_array_equal(overlay, expected)

    # The maps are inside an input directory. They are not scored, and a rerun replaces them.
    assert run_scan(*paths) == rows
    assert [Path(row["map"]) for row in run_scan(*paths, maps=directory)] == map_paths
    with pytest.raises(InputError, match="could be overwritten"):
        run_scan("b.png", map_paths[0], maps=directory.resolve())


def test_a_table_model_or_a_file_as_the_directory_is_rejected(run_scan, tmp_path):
    (path := tmp_path / "rows.csv").write_text("1,2,3")
    with pytest.raises(InputError, match="--maps needs an image model"):
        run_scan(path, maps=tmp_path / "maps", model=STORED_MODELS / "table")
    with pytest.raises(InputError, match=r"can't create --maps .*rows.csv: File exists"):
        run_scan(path, maps=path)
    assert [*tmp_path.iterdir()] == [path]


def test_batches_of_image_files_are_scored_concurrently_and_in_order(
    color_detector, images, monkeypatch
):
    expected, score_images = color_detector.score(images), color_detector.score
    barrier = threading.Barrier(3, timeout=10)
    color_detector.max_batch_rows = 1
    color_detector.score = lambda *arguments: (barrier.wait(), score_images(*arguments))[1]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(scan_scoring, "get_usable_core_count", lambda: 3)
    chunk = InputChunk(["source"] * 9, range(9), images, None, from_image_files=True)
    results = scan_scoring.score_chunks(chunk.split_rows(2), lambda: color_detector, None, True)
    assert [result.verdicts.score[0] for result in results] == expected.score.tolist()
