"""Uploads and downloads a large job's chunks, in commands of bounded size."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import msgspec

from oddsift.queue.codecs.chunks import ChunkedContent, Part, decompress_chunk, list_chunks
from oddsift.queue.connection import Argument, RedisQueue
from oddsift.queue.retry import retry_on_disconnect

# Redis blocks while a script runs, so this limits a submit's call to a few milliseconds.
MAX_SUBMIT_CALL_BYTES = 2 << 20
# Counted from the latest chunk. An abandoned upload keeps its memory reservation for this long.
_UPLOAD_TTL_SECONDS = 60


def split_into_calls(
    pairs: Iterable[tuple[str | bytes, bytes]], max_bytes: int, max_pairs: float = math.inf
) -> Iterator[list[str | bytes]]:
    """Flatten `pairs` into one argument list for each call. An oversized pair is sent alone."""
    arguments: list[str | bytes] = []
    size_bytes = 0
    for first, second in pairs:
        pair_bytes = len(first) + len(second)
        if arguments and (len(arguments) >= 2 * max_pairs or size_bytes + pair_bytes > max_bytes):
            yield arguments
            arguments, size_bytes = [], 0
        arguments += (first, second)
        size_bytes += pair_bytes
    yield arguments


def upload_job(
    run_script: Callable[..., Any],
    upload_key: str,
    job_arguments: tuple[Argument, ...],
    content: ChunkedContent,
) -> None:
    """Upload and enqueue a job, idempotently. `job_arguments` are its options, id and header."""
    layout_json = msgspec.json.encode(content.layout)
    chunk_totals = (len(content.fields), sum(map(len, content.fields.values())))
    key_and_ttl = (upload_key, _UPLOAD_TTL_SECONDS)
    # A second pass is needed only if the upload expires, for example during an outage.
    while not run_script("upload_job", *job_arguments, layout_json, *chunk_totals, *key_and_ttl):
        for arguments in split_into_calls(content.fields.items(), MAX_SUBMIT_CALL_BYTES):
            if not run_script("upload_chunks", *key_and_ttl, *arguments):
                break


def download_part(queue: RedisQueue, job_id: bytes, part: Part, size_bytes: int) -> bytearray:
    """Fetch one chunk per round trip, because Redis buffers a copy of every pipelined reply."""

    def fetch_chunk(field: str) -> bytes | None:
        with queue.translate_errors() as redis:
            key = queue.keys.job_prefix.encode() + job_id
            (reply,) = redis.pipeline(False).hget(key, field).execute(raise_on_error=False)
            return get_field_value(reply)

    content = bytearray(size_bytes)
    for field, span in list_chunks(part, size_bytes):
        chunk = retry_on_disconnect(queue, partial(fetch_chunk, field))
        decompress_chunk(field, chunk, memoryview(content)[span])
    return content


def get_field_value(reply: bytes | Exception | None) -> bytes | None:
    """Return a pipelined HGET's `reply`, or None if the job's key is no longer a hash."""
    if not isinstance(reply, Exception):
        return reply
    if str(reply).startswith("WRONGTYPE"):
        return None
    raise reply
