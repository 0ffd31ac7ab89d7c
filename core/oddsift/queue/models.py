"""Published models. They are stored in Redis, so that workers need no shared disk."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import msgspec

from oddsift.errors import ModelError
from oddsift.queue.backlog import check_backlog
from oddsift.queue.connection import Argument, RedisQueue
from oddsift.queue.retry import compute_deadline, retry_on_disconnect
from oddsift.queue.server import check_server
from oddsift.schema.manifest import Manifest
from oddsift.schema.stored_model import StoredModel
from oddsift.schema.training_verdict import get_training_failure

_PUBLISH_TIMEOUT_SECONDS = 30


class ModelEntry(msgspec.Struct):
    version: str
    served: bool
    published_at: datetime  # When it last became the served model.


def publish_model(queue: RedisQueue, model: StoredModel, force: bool = False) -> None:
    """With `force`, publish even a model near chance, or one that fails unfinished jobs."""
    if not force:
        _check_verdict(model.manifest)
    check_server(queue)
    served_version = get_published_version(queue)
    if not force:
        _check_model_change(queue, served_version, model.manifest)
    _store_model(queue, model, served_version)


def publish_first_model(queue: RedisQueue, model: StoredModel) -> bool:
    """Publish only if the queue has no model. A concurrent publish is never overwritten."""
    if get_published_version(queue):
        return False
    _check_verdict(model.manifest)
    _check_model_change(queue, None, model.manifest)
    _store_model(queue, model, None)
    return True


def roll_back_model(queue: RedisQueue, to: str | None = None, force: bool = False) -> str:
    """Serve the previous model, or the stored version `to`, and return its version."""
    with queue.translate_errors() as redis:
        history = [version.decode() for version in redis.lrange(queue.keys.published, 0, 1)]
    if to is None and len(history) < 2:
        raise ModelError("there is no earlier model to roll back to: see `oddsift models`")
    if to is not None and to not in [entry.version for entry in list_models(queue)]:
        raise ModelError(f"there is no stored model {to!r}: see `oddsift models`")
    version, served_version = to or history[1], history[0] if history else None
    manifest = fetch_model(queue, version).manifest  # This verifies the weights' checksum.
    if not force:
        _check_model_change(queue, served_version, manifest)
    _run_publish_script(queue, version, served_version or "", int(to is None))
    return version


def update_enqueue_script(queue: RedisQueue) -> None:
    """Replace the copy that an earlier release stored for producers in other languages."""
    with queue.translate_errors() as redis:
        redis.set(queue.keys.enqueue_script, queue.get_script_source("enqueue"), xx=True)


def list_models(queue: RedisQueue) -> list[ModelEntry]:
    """Return the stored models, most recently published first."""
    served_version = get_published_version(queue)
    with queue.translate_errors() as redis:
        entries = redis.zrevrange(queue.keys.models, 0, -1, withscores=True)
    return [
        ModelEntry(version, version == served_version, datetime.fromtimestamp(timestamp, UTC))
        for version, timestamp in ((member.decode(), score) for member, score in entries)
    ]


def get_published_version(queue: RedisQueue) -> str | None:
    with queue.translate_errors() as redis:
        version = redis.lindex(queue.keys.published, 0)
    return version.decode() if version else None


def fetch_manifest(queue: RedisQueue, version: str) -> Manifest:
    manifest = Manifest.from_yaml(_fetch_field(queue, version, "manifest"))
    if manifest.version != version:
        raise ModelError(f"model {version} was altered in Redis: publish it again")
    return manifest


def fetch_model(queue: RedisQueue, version: str) -> StoredModel:
    return StoredModel(fetch_manifest(queue, version), _fetch_field(queue, version, "weights"))


def _fetch_field(queue: RedisQueue, version: str, field: str) -> bytes:
    with queue.translate_errors() as redis:
        content: bytes | None = redis.hget(queue.keys.model_prefix + version, field)
    if content is None:
        raise ModelError(f"model {version} is missing from Redis: publish it again")
    return content


def _store_model(queue: RedisQueue, model: StoredModel, served_version: str | None) -> None:
    manifest = model.manifest
    content = (manifest.to_yaml(), model.weights, manifest.input.fingerprint)
    enqueue_script = queue.get_script_source("enqueue")
    _run_publish_script(queue, manifest.version, served_version or "", 0, *content, enqueue_script)


def _run_publish_script(queue: RedisQueue, *arguments: Argument) -> None:
    """Retry here: the script is idempotent, but a user's repeated rollback would go back twice."""
    publish = partial(queue.run_script, "publish", *arguments)
    retry_on_disconnect(queue, publish, compute_deadline(_PUBLISH_TIMEOUT_SECONDS))


def _check_verdict(manifest: Manifest) -> None:
    if failure := get_training_failure(manifest):
        raise ModelError(
            f"model {manifest.version} is near chance, and only `oddsift publish --force` "
            f"publishes it: {failure}"
        )


def _check_model_change(queue: RedisQueue, served_version: str | None, new: Manifest) -> None:
    old = None
    with suppress(ModelError):  # A corrupt served model must not block its replacement.
        old = fetch_manifest(queue, served_version) if served_version else None
    check_backlog(queue, new, old)
