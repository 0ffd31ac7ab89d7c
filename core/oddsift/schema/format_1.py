"""Converts between model format 1 and the current manifest and tensor names. Frozen: don't edit.

Format 1 has no `family` key: `network.scaling` selects one of two families. It also serializes
default values, and the model's version is a hash of that serialization.
"""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, field

T = TypeVar("T")
Document = dict[str, Any]

FAMILY_BY_SCALING = {"unit": "pixel_autoencoder", "standard": "standardized_autoencoder"}
SCALING_BY_FAMILY = {family: scaling for scaling, family in FAMILY_BY_SCALING.items()}

# Each key is a format 1 tensor name, or the part of one before a dot.
_CURRENT_NAMES = {
    "features": "router_features",
    "router": "router_head",
    "critic": "critic_head",
    "critic_centre": "critic_center",
    "critic_spread": "critic_scale",
    "least_uncertainty": "min_uncertainty",
    "value_centre": "class_center",
    "value_spread": "class_scale",
    "usual_error": "mean_error",
    "standardiser.centre": "standardizer.center",
    "standardiser.spread": "standardizer.scale",
    "term_centre": "term_center",
    "term_spread": "term_scale",
}


class _Autoencoder(Struct, forbid_unknown_fields=True, kw_only=True):
    shared: bool = False
    layers: list[int | str]
    output: str


class _Router(Struct, forbid_unknown_fields=True):
    layers: list[int | str]
    binarize_above: int | None = field(default=None, name="binarise_above")


class _Critic(Struct, forbid_unknown_fields=True):
    features: list[int | str] | None
    error_features: int
    layers: list[int | str]


class _Network(Struct, forbid_unknown_fields=True):
    scaling: Literal["unit", "standard"]
    autoencoder: _Autoencoder
    router: _Router
    critic: _Critic | None = None


class _Manifest(Struct):
    network: _Network


def decode_manifest(document: Document) -> Document:
    network = _normalize_network(document)
    family = FAMILY_BY_SCALING[network.pop("scaling")]
    sections = {name: section for name, section in network.items() if section is not None}
    return document | {"family": family, "network": sections}


def encode_manifest(document: Document) -> Document:
    encoded = dict(document)
    network = {"scaling": SCALING_BY_FAMILY[encoded.pop("family")], **document["network"]}
    encoded["network"] = _normalize_network({"network": network})
    if document["input"]["kind"] == "table":
        encoded["input"] |= {"label_column": document["input"].get("label_column")}
    return encoded


def decode_tensor_names(tensors: Mapping[str, T]) -> dict[str, T]:
    return _rename_tensors(tensors, _CURRENT_NAMES)


def encode_tensor_names(tensors: Mapping[str, T]) -> dict[str, T]:
    return _rename_tensors(tensors, {new: old for old, new in _CURRENT_NAMES.items()})


def _normalize_network(document: Document) -> Document:
    """Return the validated `network` section, with every default value filled in."""
    network: Document = msgspec.to_builtins(
        msgspec.convert(document, _Manifest, strict=False).network
    )
    return network


def _rename_tensors(tensors: Mapping[str, T], new_names: Mapping[str, str]) -> dict[str, T]:
    renamed = {}
    for name, tensor in tensors.items():
        prefix = name if name in new_names else name.partition(".")[0]
        renamed[new_names.get(prefix, prefix) + name.removeprefix(prefix)] = tensor
    return renamed
