"""Data stored in each format is still readable. The fixtures never change: see fixtures/make.py."""

import json
import shutil

import numpy as np
import pytest

from oddsift import Client, Detector, JobFailedError
from oddsift.artifacts.model_directory import read_model
from oddsift.models.registry import FAMILY_PACKAGES
from oddsift.queue.codecs import jobs, outliers, results
from oddsift.queue.connection import RedisQueue
from oddsift.queue.purge import purge_queue
from oddsift.schema.manifest import select_format
from oddsift_cli.processes import start_redis
from oddsift_trainer.calibration.calibrate import calibrate_model
from support import ROOT, run_oddsift

FIXTURE_DIRECTORIES = sorted((ROOT / "tests" / "fixtures").glob("format-*"))
for_each_fixture = pytest.mark.parametrize(
    ("directory", "name"),
    [(directory, name) for directory in FIXTURE_DIRECTORIES for name in ("images", "table")],
    ids=lambda value: getattr(value, "name", value),
)


def load_case(directory, name):
    case = json.loads((directory / "expected.json").read_text())[name]
    return case | {"values": np.array(case["values"], case["dtype"])}


def assert_as_stored(verdicts, case):
    assert verdicts.model == case["version"]
    for field in ("label", "reason"):
        assert getattr(verdicts, field).tolist() == case["verdicts"][field]
    for field in ("mse", "score"):  # Another processor rounds differently.
        np.testing.assert_allclose(getattr(verdicts, field), case["verdicts"][field], rtol=1e-3)


def test_the_formats_that_are_written_have_a_fixture():
    model_formats = map(select_format, FAMILY_PACKAGES)
    newest = max(*model_formats, *(module.FORMAT for module in (jobs, results, outliers)))
    assert f"format-{newest}" in [directory.name for directory in FIXTURE_DIRECTORIES]


@for_each_fixture
def test_a_stored_model_scores_as_it_did_and_can_be_calibrated(directory, name):
    case, model = load_case(directory, name), read_model(directory / name)
    assert_as_stored(Detector(model, "cpu").score(case["values"], case["labels"]), case)
    assert calibrate_model(model).manifest.thresholds == model.manifest.thresholds


@for_each_fixture
def test_a_stored_redis_gives_its_results_and_outliers_and_its_jobs_are_scored(
    redis_server, directory, name
):
    case = load_case(directory, name)
    (data_directory := redis_server.socket.with_name("stored")).mkdir()
    shutil.copy(directory / "dump.rdb", data_directory)
    with (
        start_redis(data_directory, "--appendonly", "no") as stored,
        Client(stored.url, name) as client,
    ):
        flagged = np.flatnonzero(np.array(case["verdicts"]["score"]) > 1)
        unread = list(client.outliers("review", timeout=0, redeliver_after=1))
        assert [outlier.source for outlier in unread] == [f"scan-{n}" for n in flagged[1:]] != []
        np.testing.assert_array_equal(
            [outlier.pixels for outlier in unread], case["values"][flagged[1:]]
        )
        with pytest.raises(JobFailedError, match="label"):
            client.result(f"{name}-failed")

        run_oddsift("worker", "--burst", "--redis", stored.url, "--queue", name)
        for state in ("finished", "started", "queued"):
            assert_as_stored(verdicts := client.result(f"{name}-{state}", timeout=0), case)
            assert verdicts.sources == case["sources"]
        stored_queue = RedisQueue(stored.url, name)
        script = stored_queue.redis.get(stored_queue.keys.enqueue_script)
        assert script.decode() == stored_queue.get_script_source("enqueue")
        # Sending a stored job again is still detected as a duplicate.
        client.submit(case["values"], case["labels"], case["sources"], f"{name}-finished")
        assert client.status().queued == 0
        assert purge_queue(stored_queue).read_results == 2
