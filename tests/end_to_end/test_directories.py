"""The commands on directories of image files: bad files, signals and the full workflow."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from oddsift.artifacts.model_directory import read_model
from oddsift.queue.models import publish_model
from support import encode_image, parse_json_rows, run_oddsift, wait_until, write_images


@pytest.fixture(scope="module")
def digit_directory(tmp_path_factory, sample):
    """Enough files to be decoded by the process pool."""
    pairs = enumerate(zip(sample["train_images"][:2500], sample["train_labels"], strict=False))
    images = {f"{label}/{index:04}.png": image for index, (image, label) in pairs}
    return write_images(tmp_path_factory.mktemp("digits"), images)


@pytest.fixture
def scan_command(digit_directory, model_directory):
    arguments = ("scan", digit_directory, digit_directory, "--model", model_directory)
    return [sys.executable, "-m", "oddsift_cli", *arguments]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_decoder_processes_exit_when_scan_is_killed(scan_command, digit_directory):
    # `scan` reads several chunks ahead, and its decoders exit once it has read the last one.
    command = [*scan_command, *[digit_directory] * 14]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as scan:
        scan.stdout.read(1)  # It then blocks on the full pipe.
        children = subprocess.check_output(["pgrep", "-P", str(scan.pid)], text=True).split()
        scan.send_signal(signal.SIGKILL)

    def is_running(pid):
        return Path(f"/proc/{pid}/exe").exists()

    assert len(children) >= 2
    wait_until(lambda: not any(map(is_running, children)))


def test_sigint_during_decoder_startup_prints_no_traceback(scan_command):
    with subprocess.Popen(
        scan_command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        # A shell starts background jobs with SIGINT ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as scan:
        pgrep_command = ["pgrep", "-P", str(scan.pid), "-f", "spawn_main"]
        wait_until(lambda: subprocess.run(pgrep_command, capture_output=True).stdout)
        time.sleep(0.05)
        os.killpg(scan.pid, signal.SIGINT)
        assert b"Traceback" not in scan.communicate()[1]
    assert scan.returncode == 130


def test_unreadable_files_are_reported_and_the_others_are_scored(
    redis_server, client, worker, tmp_path, model_directory, digits, clothes, digit_directory
):
    root = write_images(tmp_path / "in", {"a.png": digits[0], "z.png": clothes[0]})
    pages = [Image.fromarray(image) for image in (digits[1], clothes[1])]
    pages[0].save(root / "pages.tif", save_all=True, append_images=pages[1:])
    (root / "truncated.png").write_bytes(encode_image(digits[0])[:90])
    (root / "empty.jpg").touch()
    (root / "dangling.png").symlink_to("nowhere")
    (root / "phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    inputs = (tmp_path / "absent.npy", root, digit_directory, "--format", "jsonl")

    scanned = run_oddsift("scan", *inputs, "--model", model_directory, status=3)
    submitted = run_oddsift("submit", *inputs, "--wait", "--redis", redis_server.url, status=3)
    assert submitted.stdout == scanned.stdout
    rows = parse_json_rows(scanned)
    assert len(rows) == 4 + 2500
    assert [(Path(row["source"]).name, row["index"], row["outlier"]) for row in rows[:4]] == [
        ("a.png", 0, False),
        ("pages.tif", 0, False),
        ("pages.tif", 1, True),
        ("z.png", 0, True),
    ]
    sources = [outlier.source for outlier in client.outliers(timeout=0)]
    assert sources[:2] == [f"{root}/pages.tif#1", f"{root}/z.png"]
    for cause in (
        "absent.npy: No such file",
        "truncated.png: it is damaged or truncated",
        "empty.jpg: it is empty",
        "dangling.png: No such file",
        "phone.heic: it is not a PNG",
        "skipped 5",
    ):
        assert cause in scanned.stderr
        assert cause in submitted.stderr


def test_color_class_directories_are_trained_calibrated_evaluated_and_served(
    redis_server, queue, start_worker, tmp_path, monkeypatch
):
    rng = np.random.default_rng(0)

    def write_photos(directory, image_count, channel, scale=1):
        images = rng.integers(0, 40, (image_count, 64, 64, 3), np.uint8)
        images[:, 16:48, 16:48, channel] += 200
        images = images.repeat(scale, 1).repeat(scale, 2)
        files = {f"{index}.png": image for index, image in enumerate(images)}
        write_images(tmp_path / directory, files)

    monkeypatch.chdir(tmp_path)
    for split in ("train", "validation", "test"):
        write_photos(f"{split}/red", 30, 0)
        write_photos(f"{split}/blue", 30, 2)
    write_photos("outliers", 5, 1, scale=5)
    Path("train/red/bad.png").touch()
    assert (
        "bad.png"
        in run_oddsift("train", "train", "--out", "model", "--epochs", 70, status=3).stderr
    )
    run_oddsift("calibrate", "validation", "--model", "model")
    (report,) = parse_json_rows(
        run_oddsift("evaluate", "test", "--outliers", "outliers", "--model", "model", "--json")
    )
    assert (report["router"]["accuracy"], report["outliers"][0]["recall"]) == (1, 1)
    assert report["false_alarms"][-1]["labelled"]["rate"] < 0.15

    publish_model(queue, stored := read_model("model"))
    assert (stored.manifest.input.shape, stored.manifest.classes) == ((32, 32, 3), ("blue", "red"))
    start_worker()
    served = run_oddsift("submit", "test", "outliers", "--wait", "--redis", redis_server.url)
    assert served.stdout == run_oddsift("scan", "test", "outliers", "--model", "model").stdout
