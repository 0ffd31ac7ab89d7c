"""The commands `publish`, `rollback` and `models`."""

import json
import shutil
import time
from itertools import repeat

import pytest
from msgspec.structs import replace

from oddsift import Detector, ModelError
from oddsift.queue.models import get_published_version, publish_model, roll_back_model
from queue_support import create_revision, replace_manifest
from support import assert_same_verdicts, run_oddsift


def test_publish_and_rollback_reach_a_busy_worker_within_5_s(
    redis_server, client, queue, worker, model, digits
):
    halved_thresholds = {
        label: replace(pair, routed=pair.routed / 2)
        for label, pair in model.manifest.thresholds.items()
    }
    strict_model = replace_manifest(model, thresholds=halved_thresholds)
    expected = {
        stored_model.manifest.version: Detector(stored_model, "cpu").score(digits)
        for stored_model in (model, strict_model)
    }
    stream = client.stream(repeat(digits), in_flight=8)

    def wait_for_version(version):
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline:
            verdicts = next(stream)
            assert_same_verdicts(verdicts, expected[verdicts.model])
            if verdicts.model == version:
                return True
        return False

    assert wait_for_version(model.manifest.version)
    publish_model(queue, strict_model)
    assert wait_for_version(strict_model.manifest.version)
    assert (
        run_oddsift("rollback", "--redis", redis_server.url).stdout == f"{model.manifest.version}\n"
    )
    assert wait_for_version(model.manifest.version)
    stream.close()
    assert client.status().failed == 0


def test_rollback_follows_the_publish_history(redis_server, queue, model):
    env = {"ODDSIFT_REDIS": redis_server.url}
    assert "no earlier model" in run_oddsift("rollback", env=env, status=1).stderr
    first, second, reverted, last = models = [create_revision(model, number) for number in range(4)]
    versions = [revision.manifest.version for revision in models]
    for revision in (first, second, reverted):
        publish_model(queue, revision)
    assert roll_back_model(queue) == versions[1]
    publish_model(queue, last)
    publish_model(queue, last)
    assert [roll_back_model(queue), roll_back_model(queue)] == [versions[1], versions[0]]

    assert "no stored model" in run_oddsift("rollback", "--to", "abc", env=env, status=1).stderr
    run_oddsift("rollback", "--to", versions[2], env=env)
    entries = json.loads(run_oddsift("models", "--json", env=env).stdout)
    assert [(entry["version"], entry["served"]) for entry in entries] == [
        (versions[index], index == 2) for index in (2, 0, 1, 3)
    ]
    assert run_oddsift("models", env=env).stdout.splitlines()[0].split()[::2] == [
        versions[2],
        "served",
    ]


def test_corrupt_model_is_rejected(
    redis_server, client, queue, redis, model, model_directory, tmp_path
):
    (weights,) = shutil.copytree(model_directory, tmp_path / "model").glob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1])
    process = run_oddsift("publish", weights.parent, "--redis", redis_server.url, status=1)
    assert "damaged" in process.stderr

    publish_model(queue, create_revision(model, 1))
    redis.hset(queue.keys.model_prefix + model.manifest.version, "weights", b"corrupt")
    with pytest.raises(ModelError, match="damaged"):
        roll_back_model(queue)
    assert get_published_version(queue) == create_revision(model, 1).manifest.version
