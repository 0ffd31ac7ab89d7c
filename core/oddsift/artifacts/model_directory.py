"""Reads a model directory, and writes one atomically."""

import os
import shutil
import uuid
from pathlib import Path

from oddsift.errors import ModelError
from oddsift.schema.manifest import Manifest, parse_document
from oddsift.schema.stored_model import StoredModel

MANIFEST_NAME = "manifest.yaml"
_WEIGHTS_PATTERN = "weights-" + "[0-9a-f]" * 16 + ".safetensors"
_STAGING_PREFIX = ".oddsift-staging-"


def read_model(directory: str | os.PathLike[str]) -> StoredModel:
    directory = Path(directory)
    if not (directory / MANIFEST_NAME).is_file():
        raise ModelError(
            f"{directory} is not a model directory: it has no {MANIFEST_NAME}; "
            "`oddsift train` creates one"
        )
    try:
        manifest = Manifest.from_yaml((directory / MANIFEST_NAME).read_bytes())
        return StoredModel(manifest, (directory / _get_weights_name(manifest)).read_bytes())
    except (ModelError, OSError) as error:
        raise ModelError(f"can't load the model in {directory}: {error}") from error


def check_destination(directory: Path) -> None:
    """Raise unless `directory` is writable, and is new, empty or a model directory."""
    nearest = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        raise ModelError(
            f"can't write a model to {directory}: {nearest} is not a writable directory"
        )
    if nearest != directory or all(map(_is_partial_write, directory.iterdir())):
        return
    try:
        parse_document((directory / MANIFEST_NAME).read_bytes())
    except (ModelError, OSError) as error:
        raise ModelError(
            f"{directory} contains files and is not a model directory, so it won't be replaced: "
            "choose a new or empty directory"
        ) from error


def write_model(model: StoredModel, directory: str | os.PathLike[str]) -> None:
    """Write atomically: after any interruption, `directory` has the old model or the new one."""
    directory = Path(directory)
    check_destination(directory)
    exists = directory.exists()
    staging = (directory if exists else directory.parent) / f"{_STAGING_PREFIX}{uuid.uuid4().hex}"
    weights_name = _get_weights_name(model.manifest)
    try:
        staging.mkdir(parents=True)
        _write_and_sync(staging / weights_name, model.weights)
        _write_and_sync(staging / MANIFEST_NAME, model.manifest.to_yaml())
        if exists:
            # No portable call swaps two directories, and a mount point can't be renamed. The
            # weights are content-addressed, so replacing the manifest is the commit point.
            _rename_and_sync(staging / weights_name, directory / weights_name)
            _rename_and_sync(staging / MANIFEST_NAME, directory / MANIFEST_NAME)
            for old_weights in set(directory.glob(_WEIGHTS_PATTERN)) - {directory / weights_name}:
                old_weights.unlink()
        else:
            _sync_path(staging)
            _rename_and_sync(staging, directory)
    except OSError as error:
        raise ModelError(f"can't write the model to {directory}: {error}") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _get_weights_name(manifest: Manifest) -> str:
    return f"weights-{manifest.weights_sha256[:16]}.safetensors"


def _is_partial_write(path: Path) -> bool:
    return path.name.startswith(_STAGING_PREFIX) or path.match(_WEIGHTS_PATTERN)


def _write_and_sync(path: Path, content: bytes) -> None:
    path.write_bytes(content)
    _sync_path(path)


def _rename_and_sync(source: Path, target: Path) -> None:
    source.replace(target)
    _sync_path(target.parent)


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
