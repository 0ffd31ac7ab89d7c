"""Validates the metadata fields of a job's hash, without importing or calling what they name."""

import reprlib
from collections.abc import Mapping

from redis import Redis
from rq.job import Job

from oddsift.errors import InputError
from oddsift.queue.codecs.protocol import parse_field_pairs
from oddsift_worker.claims import MAX_CRASH_COUNT

_CALLBACK_FIELDS = (
    "success_callback_name",
    "failure_callback_name",
    "stopped_callback_name",
    "webhooks",
)
# `Job` requires a connection, which `Job.restore` never uses.
_NO_CONNECTION = Redis(unix_socket_path="")


def validate_job_fields(flat_fields: list[bytes]) -> None:
    fields = parse_field_pairs(flat_fields)
    if "emptied" in fields:
        raise InputError(
            "the job's content is missing from Redis: it was evicted, overwritten or dropped; "
            "submit it again"
        )
    crash_count = fields.get("deaths", b"")
    if crash_count.isdigit() and float(crash_count) >= MAX_CRASH_COUNT:
        raise InputError(
            f"the job crashed its worker {MAX_CRASH_COUNT} times while it was scored alone; the "
            f"last time, {fields.get('last_death', b'it exited').decode(errors='replace')}"
        )
    for name in _CALLBACK_FIELDS:
        if fields.get(name, b"") not in (b"", b"[]"):
            raise InputError(
                f"the job sets `{name}`, and oddsift runs no callbacks or webhooks: "
                "use `depends_on`, or read the outlier stream"
            )
    if not _can_rq_parse(fields):
        name = next(name for name in fields if not _can_rq_parse({name: fields[name]}))
        value = reprlib.repr(fields[name].decode(errors="replace"))
        raise InputError(f"the job's hash is malformed: RQ can't read its `{name}`, {value}")


def _can_rq_parse(fields: Mapping[str, bytes]) -> bool:
    """If RQ can't parse a job, neither RQ's API nor a dependent job can read its result."""
    try:
        Job("validated", _NO_CONNECTION, serializer="json").restore({**fields, "data": b""})
    except Exception:  # noqa: BLE001 - each field's parser raises its own exception types
        return False
    return True
