"""Parses user-edited YAML, with limits on size and nesting."""

from typing import Any

import yaml

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
_MAX_COLONS = 1000


class _UniqueKeyLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Reject duplicate keys, for which PyYAML would silently drop the first value."""
        seen_keys = set()
        for key, _ in node.value:
            if (name := (key.tag, str(key.value))) in seen_keys:
                raise ValueError(f"line {key.start_mark.line + 1} sets `{key.value}` again")
            seen_keys.add(name)
        return super().construct_mapping(node, deep)


def parse_yaml(text: bytes) -> Any:
    """Raise ValueError for invalid `text`, with a message that can follow the file name."""
    try:
        check_yaml_limits(text)
        return yaml.load(text, _UniqueKeyLoader)
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML: {error}") from error


def check_yaml_limits(text: bytes) -> None:
    """Raise ValueError at the first construct whose parsing cost is superlinear."""
    if len(text) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
    depth = 0
    for event in yaml.parse(text):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
        if isinstance(event, yaml.AliasEvent):  # Nested aliases can expand to gigabytes.
            raise ValueError("it uses a YAML alias: write the value out")
        # PyYAML reads 1:2:3 as an integer in base 60, in quadratic time.
        if isinstance(event, yaml.ScalarEvent) and event.value.count(":") > _MAX_COLONS:
            raise ValueError(f"it has a value with more than {_MAX_COLONS:,} colons")
