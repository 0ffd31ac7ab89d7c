"""The constants and the reply encoding that Python shares with the Lua scripts."""

JOB_FUNCTION = "oddsift.score"
"""The only RQ function name that a worker accepts. It is compared, and never imported."""

EVICTION_IN_PROGRESS = "eviction is in progress: send the call again"
"""The cause in the OOM reply of a script that has freed memory, and can free more."""

ID_CONFLICT = "ID_CONFLICT"
"""The code after `REFUSED` in the reply to a job id that is already in use."""


def parse_field_pairs(field_pairs: list[bytes]) -> dict[str, bytes]:
    """Parse a hash or stream entry, which a script returns as alternating names and values."""
    names = (name.decode(errors="replace") for name in field_pairs[::2])
    return dict(zip(names, field_pairs[1::2], strict=True))
