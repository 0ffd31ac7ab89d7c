"""Helpers that the queue's tests share across tiers."""

import numpy as np
import pytest
from msgspec.structs import replace

from oddsift import Batch, Client, OverloadedError
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import publish_model
from oddsift.schema.stored_model import StoredModel
from oddsift_worker.claims import ClaimManager
from support import drain_queue

BLANK_IMAGES = np.zeros((500, 784), np.uint8)


def replace_manifest(model, **changes):
    return StoredModel(replace(model.manifest, **changes), model.weights)


def create_revision(model, number):
    """Return a model with another version and the same scores."""
    return replace_manifest(model, training={"number": number})


def rename_classes(model, classes):
    thresholds = dict(zip(classes, model.manifest.thresholds.values(), strict=True))
    return replace_manifest(model, classes=tuple(classes), thresholds=thresholds)


def open_named_queue(redis_server, model, detector, name):
    """Return a client of the queue `name`, and a function that submits and scores batches."""
    queue, client = RedisQueue(redis_server.url, name), Client(redis_server.url, name)
    claims = ClaimManager(queue, "tester", "rq:worker:tester", result_ttl=3600)
    publish_model(queue, model)
    queue.redis.close()

    def process_batches(*batches):
        try:
            return client.submit_many(batches, timeout=0)
        finally:
            drain_queue(claims, detector)

    return client, process_batches


def select_normal_image(detector, images):
    return images[detector.score(images[:50]).score.argmin()]


def build_large_result_batch(detector, images):
    """Return a batch with no outlier, whose result exceeds 100 KB."""
    return Batch(select_normal_image(detector, images), sources="x" * 100_000)


def submit_until_overloaded(submit_batch, batch):
    """Return the OverloadedError's message."""
    with pytest.raises(OverloadedError) as error:  # noqa: PT012
        for _ in range(2000):
            submit_batch(batch)
    return str(error.value)
