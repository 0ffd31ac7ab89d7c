"""Writes a claim's outcomes to Redis, in calls that each block it for tens of milliseconds."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from oddsift.queue.chunks import split_into_calls
from oddsift.queue.connection import Argument

MAX_OUTLIERS_PER_CALL = 4096
MAX_BYTES_PER_CALL = 4 << 20

OutcomeKind = Literal["scored", "scored_keeping_sources", "staged", "malformed", "retryable"]
"""`scored_keeping_sources`: the result refers to the job's chunks of sources.
`staged`: the result and the outliers are already in the job's hash.
`malformed` and `retryable` are failures, and only `retryable` always keeps its content."""


class Outcome(NamedTuple):
    job_id: bytes
    kind: OutcomeKind
    payload: bytes = b""
    """The encoded result or failure."""
    image_count: int = 0
    encode_outliers: Callable[[], Iterable[tuple[bytes, bytes]]] | None = None
    """Yields each outlier's record and pixels, lazily because they can double a job's memory."""


def write_outcomes(
    run_script: Callable[..., Any],
    token: bytes,
    model_version: str,
    settings: Sequence[Argument],
    outcomes: Iterable[Outcome],
) -> set[bytes]:
    """Return the ids of the claim's lost jobs. `settings` is commit.lua's ARGV[4] to ARGV[10]."""
    lost_ids: set[bytes] = set()
    arguments: list[Argument] = []
    call_index = call_outliers = call_bytes = 0
    for outcome in outcomes:
        job_id, kind, payload, image_count, encode_outliers = outcome
        outlier_values: Sequence[str | bytes] = ()
        if encode_outliers:
            chunks = split_into_calls(encode_outliers(), MAX_BYTES_PER_CALL, MAX_OUTLIERS_PER_CALL)
            outlier_values, *extra_chunks = islice(chunks, 2)
            if extra_chunks:
                all_chunks = chain([outlier_values], extra_chunks, chunks)
                _stage_outcome(run_script, token, model_version, outcome, all_chunks)
                kind, outlier_values = "staged", ()
        if kind == "staged":
            while run_script("flush_outliers", token, job_id):
                pass

        outlier_count = len(outlier_values) // 2
        size_bytes = len(payload) + sum(map(len, outlier_values))
        call_outliers, call_bytes = call_outliers + outlier_count, call_bytes + size_bytes
        if arguments and (call_outliers > MAX_OUTLIERS_PER_CALL or call_bytes > MAX_BYTES_PER_CALL):
            lost_ids.update(run_script("commit", token, call_index, 0, *settings, *arguments))
            call_index, call_outliers, call_bytes = call_index + 1, outlier_count, size_bytes
            arguments = []
        summary = f"{kind} {image_count} {outlier_count}"
        arguments += (job_id, b"" if kind == "staged" else payload, summary, *outlier_values)
    lost_ids.update(run_script("commit", token, call_index, 1, *settings, *arguments))
    return lost_ids


def _stage_outcome(
    run_script: Callable[..., Any],
    token: bytes,
    model_version: str,
    outcome: Outcome,
    chunks: Iterable[Sequence[Argument]],
) -> None:
    """Store all outliers and the result in the job's hash, before any outlier enters the stream.

    Otherwise a worker that reclaims the job could score it with another model, whose result
    would contradict those outliers.
    """
    for index, values in enumerate(chunks):
        if not run_script("stage_outliers", token, outcome.job_id, index, *values):
            return
    keeps_sources = int(outcome.kind == "scored_keeping_sources")
    run_script(
        "stage_result",
        *(token, outcome.job_id, outcome.payload, model_version, outcome.image_count),
        *(index + 1, keeps_sources),
    )
