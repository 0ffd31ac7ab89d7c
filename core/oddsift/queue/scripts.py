"""Assembles the Lua scripts from their files."""

import re
from dataclasses import asdict
from importlib import resources

from redis import Redis

from oddsift.queue.codecs.protocol import EVICTION_IN_PROGRESS, ID_CONFLICT, JOB_FUNCTION
from oddsift.queue.keys import build_keys

_QUEUE_PLACEHOLDER = "QUEUE.PLACEHOLDER"


def build_script(name: str, queue_name: str, redis: Redis) -> str:
    """Return `lua/NAME.lua`, preceded by the queue's keys and the libraries that it uses."""
    shebang, body = _read_source(name).split("\n", 1)
    libraries = {"common": _read_source("lib/common")}
    _collect_libraries(body, libraries)
    # Keys are a function of the queue name: queues that share a budget evict each other's data.
    templates = asdict(build_keys(_QUEUE_PLACEHOLDER, redis))
    keys = ", ".join(f"{field} = '{key}'" for field, key in templates.items())
    keys = keys.replace(_QUEUE_PLACEHOLDER, "' .. queue .. '").replace(" .. ''", "")
    prelude = [
        f"local QUEUE, JOB_FUNCTION = '{queue_name}', '{JOB_FUNCTION}'",
        f"local EVICTION_IN_PROGRESS, ID_CONFLICT = '{EVICTION_IN_PROGRESS}', '{ID_CONFLICT}'",
        f"local function get_queue_keys(queue) return {{{keys}}} end",
        "local KEY = get_queue_keys(QUEUE)",
    ]
    return "\n".join([shebang, *prelude, *libraries.values(), body])


def _collect_libraries(source: str, libraries: dict[str, str]) -> None:
    """Add each library that `source` uses to `libraries`, after its dependencies."""
    directive = re.match(r"-- uses: (.*)", source)
    for name in directive[1].split(", ") if directive else ():
        if name not in libraries:
            _collect_libraries(library := _read_source(f"lib/{name}"), libraries)
            libraries[name] = library


def _read_source(name: str) -> str:
    return resources.files("oddsift.queue").joinpath(f"lua/{name}.lua").read_text("utf-8")
