"""Changing the model under running workers and waiting jobs."""

import time
import weakref

import numpy as np
import pytest
from msgspec.structs import replace

from oddsift import Client, Detector, InputError, JobFailedError, ModelError
from oddsift.queue.models import get_published_version, list_models, publish_model, roll_back_model
from oddsift.schema.model_input import Resize
from oddsift_worker.maintenance import trim_queue
from oddsift_worker.metrics import Metrics
from oddsift_worker.model_manager import ModelManager
from queue_support import create_revision, rename_classes, replace_manifest
from support import assert_same_verdicts, encode_image, read_metric


@pytest.mark.parametrize("change", ["shape", "classes", "background"])
@pytest.mark.parametrize("is_started", [False, True])
def test_model_incompatible_with_unfinished_jobs_is_rejected(
    client, queue, claim_manager, drain_jobs, model, color_model, digits, change, is_started
):
    new_model = {
        "shape": color_model,
        "classes": rename_classes(model, range(1, 11)),
        "background": replace_manifest(
            model, input=replace(model.manifest.input, background="light")
        ),
    }[change]
    job_id = client.submit(digits[0], 0)
    if is_started:
        claim_manager.claim_jobs(model.manifest.version)
    elif change == "classes":
        client.submit_many(digits[:1200])  # These are compatible, and fill several pages.
    with pytest.raises(ModelError, match=f"doesn't fit the jobs that are waiting; job '{job_id}'"):
        publish_model(queue, new_model)
    assert get_published_version(queue) == model.manifest.version

    claim_manager.release_claims()
    publish_model(queue, new_model, force=True)
    drain_jobs(Detector(new_model, "cpu"))
    with pytest.raises(JobFailedError, match=r"made for input|unknown label 0"):
        client.result(job_id)


def test_rollback_checks_the_unfinished_jobs(client, queue, model, color_model):
    publish_model(queue, color_model)
    client.submit(np.zeros((8, 12, 3), np.uint8))
    with pytest.raises(ModelError, match="doesn't fit"):
        roll_back_model(queue)
    assert roll_back_model(queue, force=True) == model.manifest.version


def test_compatible_or_already_invalid_jobs_do_not_block_a_publish(
    client, queue, redis, model, digits
):
    client.submit(digits[0], 5)
    redis.hset(f"rq:job:{client.submit(digits[0])}", "labels", "[12]")
    publish_model(queue, rename_classes(model, range(1, 11)))
    assert client.manifest().classes[0] == 1


def test_first_model_must_accept_at_least_one_queued_job(
    redis_server, queue, model, color_model, digits
):
    Client(redis_server.url).submit(digits[:2])
    with pytest.raises(ModelError, match="wrong shape"):
        publish_model(queue, color_model)
    publish_model(queue, model)
    assert get_published_version(queue) == model.manifest.version


def test_worker_loads_a_model_with_another_input_shape(client, queue, worker, color_model, digits):
    client.result(client.submit(digits[0]))
    publish_model(queue, color_model)
    images, labels = np.zeros((2, 8, 12, 3), np.uint8), ["blå", None]
    expected = Detector(color_model, "cpu").score(images, labels)
    assert_same_verdicts(client.result(client.submit(images, labels)), expected)
    assert [outlier.label for outlier in client.outliers(timeout=0)] == expected.label.tolist()


def test_worker_keeps_its_model_and_sets_a_metric_when_a_load_fails(
    client, queue, redis, worker, model, color_model, digits
):
    def publish_corrupt_model(new_model):
        manifest = new_model.manifest
        queue.run_script(
            "publish", manifest.version, get_published_version(queue), 0, manifest.to_yaml(), *"abc"
        )
        worker.wait_for_log(f"can't load model {manifest.version}")

    def read_load_failed():
        return read_metric(worker.metrics_url, "oddsift_model_load_failed")

    client.result(client.submit(digits[0]))
    assert read_load_failed() == [0]
    publish_corrupt_model(create_revision(model, 1))
    assert client.result(client.submit(digits[0])).model == model.manifest.version
    assert read_load_failed() == [1]
    assert read_metric(
        worker.metrics_url, "oddsift_model_info", version=model.manifest.version
    ) == [1]

    # The loaded model would fail these jobs, so the worker claims none until the new one loads.
    publish_corrupt_model(color_model)
    job_id = client.submit(np.zeros((8, 12, 3), np.uint8))
    time.sleep(0.6)
    assert client.status().queued == 1
    publish_model(queue, color_model)
    assert client.result(job_id, timeout=5).model == color_model.manifest.version
    assert read_load_failed() == [0]


def test_an_old_model_stays_while_an_outlier_refers_to_it(
    client, queue, drain_jobs, model, clothes
):
    def trim_and_list_versions():
        trim_queue(queue, 1000)
        return [entry.version for entry in list_models(queue)]

    client.submit(clothes)
    drain_jobs()
    revisions = [create_revision(model, number) for number in range(12)]
    for revision in revisions:
        publish_model(queue, revision)
    latest_versions = [revision.manifest.version for revision in revisions[:1:-1]]
    assert trim_and_list_versions() == [*latest_versions, model.manifest.version]

    client.submit(clothes)
    drain_jobs(Detector(revisions[-1], "cpu"))
    queue.redis.xtrim(queue.keys.outliers, client.status().outliers // 2 + 1, approximate=False)
    assert trim_and_list_versions() == [*latest_versions, model.manifest.version]
    queue.redis.xtrim(queue.keys.outliers, client.status().outliers - 1, approximate=False)
    assert trim_and_list_versions() == latest_versions
    assert len(queue.redis.keys(f"{queue.keys.model_prefix}*")) == 10


@pytest.mark.parametrize("redis_settings", [("--maxmemory", "64mb")])
def test_small_budget_keeps_only_the_served_and_previous_models(queue, model):
    for number in range(8):
        publish_model(queue, create_revision(model, number))
        trim_queue(queue, 1000)
    assert len(list_models(queue)) == 2
    assert roll_back_model(queue) == create_revision(model, 6).manifest.version


def test_prepared_images_are_rejected_after_the_preparation_changes(client, queue, model, digits):
    prepared = client.prepare([encode_image(digit) for digit in digits[:3]])
    client.submit(prepared)
    publish_model(
        queue,
        replace_manifest(model, input=replace(model.manifest.input, preparation=Resize())),
        True,
    )
    for images in (prepared, prepared[1:], prepared[0]):
        with pytest.raises(InputError, match="prepare it again"):
            client.submit(images)
    client.submit(client.prepare(encode_image(digits[0])))


def test_replaced_model_is_freed(queue, model, color_model):
    manager = ModelManager(queue, "cpu", Metrics(queue.name))
    scorers = []
    for new_model in (model, color_model):
        publish_model(queue, new_model)
        manager.reload_model(new_model.manifest.version)
        scorers.append(weakref.ref(manager.detector._scorer))
    assert [scorer() is None for scorer in scorers] == [True, False]
