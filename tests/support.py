"""Helpers that several test files share."""

import base64
import gzip
import io
import json
import os
import re
import socket
import struct
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import numpy as np
import pytest
import torch
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from oddsift.readers.chunks import ReadOptions, ReadRequest
from oddsift.readers.reader import read_chunks
from oddsift_worker import batching

ROOT = Path(__file__).resolve().parent.parent
STORED_MODELS = ROOT / "tests" / "fixtures" / "format-1" / "models"
QUEUE = "oddsift"
INJECTION_TEXT = '<img src=x onerror="document.title=1">$\\frac$ & 猫'


def require_dependency(is_present, description):
    """Skip the test if external data or a program is missing. In CI, fail it."""
    if not is_present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {description}")


def get_shared_dataset(name):
    directory = ROOT.parent / "shared" / "data" / name
    require_dependency(directory.is_dir(), f"../shared/data/{name}")
    return directory


def run_oddsift(*arguments, status=0, env=None):
    result = subprocess.run(
        [sys.executable, "-m", "oddsift_cli", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        env={**os.environ, **(env or {})},
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def parse_json_rows(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def read_files(paths, manifest, **options):
    """Read `paths` as the commands do, and concatenate the chunks."""
    request = ReadRequest(manifest.input, manifest.label_encoder, ReadOptions(**options))
    chunks = list(read_chunks([*map(Path, paths)], request))
    return SimpleNamespace(
        sources=[source for chunk in chunks for source in chunk.sources],
        indices=[index for chunk in chunks for index in chunk.indices],
        rows=[row.tolist() for chunk in chunks for row in chunk.images],
        labels=[label for chunk in chunks for label in chunk.labels or [None] * len(chunk)],
        skipped=request.progress.skipped_count,
    )


def encode_image(image, format="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def write_images(directory, pixels_by_name):
    for name, pixels in pixels_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(encode_image(pixels))
    return directory


def generate_blobs(row_count, seed):
    """Sample images and labels of two classes from a fixed distribution."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(0, 2, row_count)
    images = rng.random((row_count, 6, 6)) * 0.4
    images[classes == 0, :3] += 0.5
    return images, classes


PART_COLUMNS = ("length", "mass", "clock rate")


def generate_parts(row_count, seed):
    """Sample rows of two classes. Mass correlates with length, and clock rate is near-constant."""
    rng = np.random.default_rng(seed)
    is_bolt = rng.random(row_count) < 0.5
    length = np.where(is_bolt, 40, 10) + rng.normal(0, 2, row_count)
    mass = length * 300 + rng.normal(0, 60, row_count)
    rows = np.stack([length, mass, 1e7 + rng.normal(0, 0.01, row_count)], 1)
    return rows.round(4), np.where(is_bolt, "bolt", "nut")


def wait_until(condition, timeout=10):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout} s"
        time.sleep(0.02)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def compute_outcomes(claim, detector):
    """Return the outcomes that a worker would commit."""
    decoded = batching.decode_claim(claim, detector.manifest)
    verdicts = [detector.score_rows(batch.rows, batch.claimed_indices) for batch in decoded.batches]
    return batching.build_outcomes(decoded, verdicts)


def drain_queue(claim_manager, detector):
    while (claim := claim_manager.claim_jobs(detector.version)).jobs:
        claim_manager.commit_outcomes(claim, detector.version, compute_outcomes(claim, detector), 0)


def expire_leases(redis):
    """Set every lease's expiry time in the past."""
    for token in redis.zrange("oddsift:oddsift:leases", 0, -1):
        redis.zadd("oddsift:oddsift:leases", {token: 0}, xx=True)


def assert_same_verdicts(actual, expected):
    assert actual.model == expected.model
    for field in ("label", "mse", "score", "outlier", "reason"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field), field)


@contextmanager
def use_reduced_precision(device_type):
    """Enable autocast and bfloat16 or TF32 kernels. Asserts that the block leaves them set."""
    backends = torch.backends
    settings = (backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv)
    with backends.flags(fp32_precision="bf16" if device_type == "cpu" else "tf32"):
        precisions = [setting.fp32_precision for setting in settings]
        with torch.autocast(device_type):
            yield
            assert torch.is_autocast_enabled(device_type)
        assert [setting.fp32_precision for setting in settings] == precisions
    assert [setting.fp32_precision for setting in settings] == ["none"] * 3


def assert_ended_once(redis, results):
    """Assert that each job has one result, and that the stream has exactly their outliers."""
    expected = []
    for verdicts in results:
        assert redis.xlen(f"rq:results:{verdicts.job_id}") == 1
        expected += [(verdicts.job_id, index) for index in np.flatnonzero(verdicts.outlier)]
    records = [
        json.loads(entry[b"outlier"]) for _, entry in redis.xrange("oddsift:oddsift:outliers")
    ]
    actual = [(record["job_id"], record["index"]) for record in records]
    assert sorted(actual) == sorted(expected) != []


def write_idx(path, array):
    content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
    return path


def fetch_url(url, password=None, **headers):
    if password is not None:
        headers["Authorization"] = f"Basic {base64.b64encode(f'me:{password}'.encode()).decode()}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers=headers), timeout=20) as response:
        return response.read().decode()


def query_prometheus(address, expression):
    """Return each series' value, or None while Prometheus is starting."""
    with suppress(OSError):
        response = json.loads(fetch_url(f"http://{address}/api/v1/query?query={quote(expression)}"))
        return [float(series["value"][1]) for series in response["data"]["result"]]


def read_metric(url, name, **labels):
    """Return the value of each sample of `name` whose labels include `labels`."""
    return [
        sample.value
        for family in text_string_to_metric_families(fetch_url(url))
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]


def read_doc_examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
