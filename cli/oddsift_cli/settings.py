"""Setting definitions. Precedence: the flag, then ODDSIFT_*, then the settings file."""

import re
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from oddsift import defaults
from oddsift.errors import InputError, wrap_read_errors


class RowFormat(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    CSV = "csv"


_NAMES: list[str] = []


def _define_setting(name: str, help_text: str, **options: Any) -> Any:
    if name not in _NAMES:
        _NAMES.append(name)
    flag = "--" + name.removeprefix("web_").replace("_", "-")
    return typer.Option(flag, envvar=f"ODDSIFT_{name.upper()}", help=help_text, **options)


# `show_default` is explicit so that --help never shows a password from the settings file.
Redis = Annotated[str, _define_setting("redis", "Redis URL.", show_default=defaults.REDIS_URL)]
Queue = Annotated[str, _define_setting("queue", "Queue name.")]
Model = Annotated[Path, _define_setting("model", "The model directory.")]
Device = Annotated[str, _define_setting("device", "auto, cpu, mps, cuda or cuda:N.")]
Format = Annotated[RowFormat, _define_setting("format", "The output format.", case_sensitive=False)]
FalseAlarmRate = Annotated[
    float | None,
    _define_setting(
        "false_alarm_rate",
        "The fraction of normal images to flag: 0.01 is 1%.",
        show_default="the model's; for a new one 0.01, or the lowest that the data supports",
    ),
]
Threads = Annotated[
    int | None,
    _define_setting("threads", "Scoring threads.", min=1, show_default="CPU core count, up to 4"),
]
MetricsHost = Annotated[str, _define_setting("metrics_host", "The listen address of /metrics.")]
MetricsPort = Annotated[
    int | None,
    _define_setting(
        "metrics_port",
        "The port of /metrics; 0 selects a free port.",
        min=0,
        max=65535,
        show_default=f"the first free port from {defaults.METRICS_PORTS[0]}",
    ),
]
WebHost = Annotated[str, _define_setting("web_host", "Non-loopback addresses need a password.")]
WebPort = Annotated[int, _define_setting("web_port", "0 selects a free port.", min=0, max=65535)]
WebPassword = Annotated[
    str | None, _define_setting("web_password", "For HTTP Basic auth.", show_default=False)
]
_define_result_ttl = partial(
    _define_setting,
    "result_ttl",
    "Seconds to keep each job's verdicts.",
    min=1,
    max=defaults.MAX_RESULT_TTL_SECONDS,
)
ResultTtl = Annotated[int, _define_result_ttl()]
JobResultTtl = Annotated[int | None, _define_result_ttl(show_default="the worker's")]
OutlierCap = Annotated[
    int | None,
    _define_setting(
        "outlier_cap",
        "The maximum number of stored outliers that no consumer group needs.",
        min=1,
        show_default="limited by the memory budget",
    ),
]
AllowVolatileRedis = Annotated[
    bool, _define_setting("allow_volatile_redis", "Submit even if Redis can lose accepted jobs.")
]
ScoringDeadline = Annotated[
    int, _define_setting("scoring_deadline", "Timeout for one batch, in seconds.", min=1, max=2**31)
]
MnistUrl = Annotated[str, _define_setting("mnist_url", "The download URL of `mnist`.")]
Cache = Annotated[
    Path | None, _define_setting("cache", "Download directory.", show_default="the user's cache")
]

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def apply_settings_file(context: typer.Context, path: Path) -> None:
    import yaml

    from oddsift.utils.yaml_text import check_yaml_limits

    try:
        with wrap_read_errors(f"the settings in {path}", ValueError):
            check_yaml_limits(text := path.read_bytes())
        # Every value stays a string, and is parsed exactly as its flag would be.
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        # The parser's message quotes the line, which may contain a password.
        mark = getattr(error, "problem_mark", None)
        location = f" at line {mark.line + 1}" if mark else ""
        raise InputError(f"{path} is not valid YAML{location}") from None
    entries = root.value if root else []
    is_mapping = isinstance(root, yaml.MappingNode) or not entries
    if not (is_mapping and all(isinstance(node.value, str) for pair in entries for node in pair)):
        raise InputError(f"{path} must contain lines of the form `name: value`")

    values: dict[str, str] = {}
    for key, node in entries:
        name = re.sub("[- ]", "_", key.value.lower())
        if values.setdefault(name, node.value) != node.value:
            raise InputError(f"{path} sets {name} twice")
    if unknown := sorted(values.keys() - _NAMES):
        raise InputError(
            f"unknown setting in {path}: {', '.join(unknown)}; the settings are {', '.join(_NAMES)}"
        )
    nonempty_values = {name: value for name, value in values.items() if value}
    context.default_map = {str(context.invoked_subcommand): nonempty_values}
