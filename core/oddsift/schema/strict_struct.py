"""The base class of manifest and preset sections, and their hash."""

import hashlib
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

Width = Annotated[int, Meta(ge=1, le=1 << 16)]


class StrictStruct(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Rejects unknown keys, so that a typo in a hand-edited file is not silently ignored.

    Default values are not serialized, so a new field with a default changes no stored version or
    fingerprint. Never change the default of a stored field.
    """


def compute_digest(value: object) -> str:
    builtins = msgspec.to_builtins(value, str_keys=True)
    return hashlib.sha256(msgspec.json.encode(builtins, order="sorted")).hexdigest()[:16]
