"""Joins a claim's jobs into batches, and splits the verdicts into job outcomes. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsift.errors import InputError
from oddsift.queue.codecs.jobs import DecodedJob, ModelMismatchError, decode_job
from oddsift.queue.codecs.outliers import encode_outlier
from oddsift.queue.codecs.results import MAX_INLINE_SOURCES_BYTES, ResultEncoder, encode_failure
from oddsift.schema.manifest import Manifest
from oddsift.schema.model_input import Values
from oddsift.schema.verdicts import Verdicts
from oddsift_worker.claims import Claim, ClaimedJob
from oddsift_worker.commit import Outcome, OutcomeKind
from oddsift_worker.validation import validate_job_fields


@dataclass(frozen=True)
class JobBatch:
    """Jobs whose rows are concatenated into one array."""

    jobs: list[ClaimedJob]
    row_counts: list[int]
    sources: list[list[str] | None]
    rows: Values
    claimed_indices: NDArray[np.intp]


@dataclass(frozen=True)
class DecodedClaim:
    claim: Claim
    manifest: Manifest
    batches: list[JobBatch]
    failures: dict[bytes, InputError]
    staged_ids: list[bytes]
    """Jobs that are already scored, by a worker that crashed during their commit."""
    repeated_ids: set[bytes]


def decode_claim(claim: Claim, manifest: Manifest) -> DecodedClaim:
    decoded = DecodedClaim(
        claim, manifest, batches=[], failures={}, staged_ids=[], repeated_ids=set()
    )
    # uint8 and float values have different scales, so they can't share an array.
    jobs_by_itemsize: dict[int, list[tuple[ClaimedJob, DecodedJob]]] = defaultdict(list)
    for job in claim.jobs:
        try:
            if job.other_fields:
                if job.is_staged:
                    decoded.staged_ids.append(job.id)
                    continue
                validate_job_fields(job.other_fields)
                if job.download_error:
                    raise InputError(job.download_error)
                if job.is_repeated:
                    decoded.repeated_ids.add(job.id)
            decoded_job = decode_job(job.call, job.labels, job.sources, job.pixels, manifest)
        except InputError as error:
            # Copy the error: its traceback would keep the claim's content in a reference cycle.
            decoded.failures[job.id] = type(error)(str(error))
        else:
            jobs_by_itemsize[decoded_job.rows.itemsize].append((job, decoded_job))
    decoded.batches.extend(map(_build_batch, jobs_by_itemsize.values()))
    return decoded


def build_outcomes(decoded: DecodedClaim, verdicts: list[Verdicts]) -> list[Outcome]:
    outcomes = [Outcome(job_id, "staged") for job_id in decoded.staged_ids]
    for job_id, error in decoded.failures.items():
        kind: OutcomeKind = "retryable" if isinstance(error, ModelMismatchError) else "malformed"
        outcomes.append(Outcome(job_id, kind, encode_failure(str(error))))
    for batch, batch_verdicts in zip(decoded.batches, verdicts, strict=True):
        outcomes += _split_results(decoded, batch, batch_verdicts)
    return outcomes


def _build_batch(pairs: list[tuple[ClaimedJob, DecodedJob]]) -> JobBatch:
    jobs, decoded_jobs = zip(*pairs, strict=True)
    rows, claimed_indices, sources = zip(*decoded_jobs, strict=True)
    joined_rows, joined_indices = _concatenate_arrays(rows), _concatenate_arrays(claimed_indices)
    return JobBatch([*jobs], [*map(len, rows)], [*sources], joined_rows, joined_indices)


def _concatenate_arrays(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Unlike np.concatenate, this doesn't release and reacquire the GIL for each array."""
    first = arrays[0]
    if len(arrays) == 1:
        return first
    joined = bytearray().join(arrays)  # type: ignore[arg-type]
    return np.frombuffer(joined, first.dtype).reshape(-1, *first.shape[1:])


def _split_results(decoded: DecodedClaim, batch: JobBatch, verdicts: Verdicts) -> list[Outcome]:
    images = batch.rows.reshape(-1, *decoded.manifest.input.shape)

    def encode_outliers(
        job_id: bytes, first_row: int, indices: list[int], sources: list[str] | None
    ) -> Iterator[tuple[bytes, bytes]]:
        job_id_text = job_id.decode(errors="replace")
        for index in indices:
            row, source = first_row + index, sources[index] if sources else None
            yield encode_outlier(verdicts, row, images[row], job_id_text, index, source)

    writer, outcomes = ResultEncoder(verdicts), []
    outlier_rows = iter(np.flatnonzero(verdicts.outlier).tolist())
    outlier_row = next(outlier_rows, len(images))
    start = 0
    for job, row_count, sources in zip(batch.jobs, batch.row_counts, batch.sources, strict=True):
        outlier_indices: list[int] = []
        while outlier_row < start + row_count:
            outlier_indices.append(outlier_row - start)
            outlier_row = next(outlier_rows, len(images))
        outlier_encoder = None
        if outlier_indices and job.id not in decoded.repeated_ids:
            outlier_encoder = partial(encode_outliers, job.id, start, outlier_indices, sources)
        keeps_sources = job.chunked_sources_bytes > MAX_INLINE_SOURCES_BYTES
        kind: OutcomeKind = "scored_keeping_sources" if keeps_sources else "scored"
        kept_bytes = job.chunked_sources_bytes if keeps_sources else 0
        result = writer.encode(start, start + row_count, outlier_indices, sources, kept_bytes)
        outcomes.append(Outcome(job.id, kind, result, row_count, outlier_encoder))
        start += row_count
    return outcomes
