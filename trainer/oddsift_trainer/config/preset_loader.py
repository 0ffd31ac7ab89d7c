"""Loads presets, and users' configuration files that extend them."""

import re
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec

from oddsift import defaults
from oddsift.errors import InputError, wrap_read_errors
from oddsift.schema.format_1 import FAMILY_BY_SCALING
from oddsift.utils.yaml_text import parse_yaml
from oddsift_trainer.config.training_config import TrainingConfig
from oddsift_trainer.families.registry import FAMILY_PACKAGES, get_config_type

Settings = dict[str, Any]

_PRESETS = resources.files(__package__) / "presets"
_DEFAULT_TABLE_PRESET = "table"
# These keys list a selection, so omitting a name from them must remove it.
_UNMERGED_KEYS = ("terms", "damage")
_PATH_KEYS = ("backbone", "source")


def load_training_config(
    preset: str | None = None, config_path: Path | None = None, for_table: bool = False
) -> TrainingConfig:
    """If `for_table`, the preset `default` means `table`, also where another preset extends it."""
    settings = merge_config(preset, config_path, for_table)
    source = config_path or f"the preset {preset}"
    try:
        # Not strict, because YAML reads a hand-typed 1e-4 as a string.
        config = msgspec.convert(settings, get_config_type(settings["family"]), strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{source} can't be used: {error}") from error
    # A preset may list another family's terms, for configurations that change its `scaling`.
    known_terms = {
        name for family in FAMILY_PACKAGES for name in get_config_type(family).known_terms
    }
    if unknown := [name for name in config.terms if name not in known_terms]:
        raise InputError(f"{source} can't be used: `terms` has the unknown term {unknown[0]!r}")
    if for_table and not config.accepts_tables:
        raise InputError(f"{source} is for images: a table needs `scaling: standard`")
    return config


def merge_config(preset: str | None, config_path: Path | None, for_table: bool = False) -> Settings:
    """Return the merged settings, in which only `family` is validated."""
    overrides = {}
    if config_path:
        with wrap_read_errors(config_path, ValueError, RecursionError):
            overrides = _normalize_case(parse_yaml(config_path.read_bytes()) or {})
            if not isinstance(overrides, dict):
                raise InputError("expected lines of the form `name: value`")
    base = str(overrides.pop("extends", None) or preset or defaults.PRESET).lower()
    if preset and base != preset.lower():
        raise InputError(f"{config_path} extends {base}, and --preset names {preset}: remove one")
    settings = _merge_settings(_load_preset(base, for_table), overrides)
    if "scaling" in settings:
        if (scaling := str(settings.pop("scaling"))) not in FAMILY_BY_SCALING:
            raise InputError(f"{config_path} has `scaling: {scaling}`; expected unit or standard")
        settings.setdefault("family", FAMILY_BY_SCALING[scaling])
    if str(settings["family"]) not in FAMILY_PACKAGES:
        raise InputError(f"{config_path} has the unknown `family` {settings['family']!r}")
    return settings


def list_presets() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in _PRESETS.iterdir())


def _load_preset(name: str, for_table: bool) -> Settings:
    if name not in list_presets():
        raise InputError(f"unknown preset {name!r}: the presets are {', '.join(list_presets())}")
    name = _DEFAULT_TABLE_PRESET if for_table and name == defaults.PRESET else name
    settings = parse_yaml((_PRESETS / f"{name}.yaml").read_bytes())
    base = _load_preset(settings.pop("extends"), for_table) if "extends" in settings else {}
    return _merge_settings(base, settings)


def _merge_settings(base: Settings, overrides: Settings) -> Settings:
    merged = base | overrides
    for name, value in overrides.items():
        is_nested = isinstance(value, dict) and isinstance(base.get(name), dict)
        if is_nested and name not in _UNMERGED_KEYS:
            merged[name] = _merge_settings(base[name], value)
    return merged


def _normalize_case(value: Any) -> Any:
    """Keys are lowercase with underscores. String values are lowercase, except for paths."""
    if isinstance(value, dict):
        keys = (re.sub("[- ]", "_", str(key).lower()) for key in value)
        return {
            key: item if key in _PATH_KEYS and isinstance(item, str) else _normalize_case(item)
            for key, item in zip(keys, value.values(), strict=True)
        }
    return value.lower() if isinstance(value, str) else value
