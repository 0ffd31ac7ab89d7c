"""A serialized model: a manifest, and safetensors weights that match its checksum."""

import hashlib
from dataclasses import dataclass, field

from oddsift.errors import ModelError
from oddsift.schema.manifest import Manifest


@dataclass(frozen=True)
class StoredModel:
    manifest: Manifest
    weights: bytes = field(repr=False)

    def __post_init__(self) -> None:
        if hashlib.sha256(self.weights).hexdigest() != self.manifest.weights_sha256:
            raise ModelError("the weights are damaged: they don't match the manifest's checksum")
