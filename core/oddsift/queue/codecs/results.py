"""Encodes and decodes job results and failures. RQ wraps each value in base64."""

import zlib
from base64 import b64decode, b64encode

import msgspec
import numpy as np

from oddsift.queue.codecs.chunks import TextByteCount
from oddsift.schema.labels import Label
from oddsift.schema.verdicts import Verdicts

FORMAT = 1

MAX_INLINE_SOURCES_BYTES = 8 << 20
"""A result is one Redis value, so larger sources stay in the chunks that they were uploaded in."""


class JobResult(msgspec.Struct, omit_defaults=True):
    format: int
    model: str
    outliers: list[int]
    label: list[Label]
    mse: bytes
    score: bytes
    reason: bytes
    reason_names: tuple[str, ...]
    sources: list[str] | None
    chunked_sources_bytes: TextByteCount = 0


_parse_result = msgspec.json.Decoder(JobResult).decode


class ResultEncoder:
    """Splits the verdicts of jobs that were scored together into one result per job."""

    def __init__(self, verdicts: Verdicts) -> None:
        self._verdicts = verdicts
        # Slicing lists and bytes is much faster than slicing arrays, which matters for small jobs.
        self._labels = verdicts.label.tolist()
        self._mse = verdicts.mse.astype("<f4").tobytes()
        self._scores = verdicts.score.astype("<f4").tobytes()
        self._reasons = verdicts.reason_index.tobytes()

    def encode(
        self,
        start: int,
        stop: int,
        outliers: list[int],
        sources: list[str] | None,
        chunked_sources_bytes: int,
    ) -> bytes:
        result = JobResult(
            format=FORMAT,
            model=self._verdicts.model,
            outliers=outliers,
            label=self._labels[start:stop],
            mse=self._mse[4 * start : 4 * stop],
            score=self._scores[4 * start : 4 * stop],
            reason=self._reasons[start:stop],
            reason_names=self._verdicts.reason_names,
            sources=None if chunked_sources_bytes else sources,
            chunked_sources_bytes=chunked_sources_bytes,
        )
        return b64encode(msgspec.json.encode(result))


def decode_result(value: bytes) -> JobResult:
    """If `chunked_sources_bytes` is set, the caller downloads the chunks and sets `sources`."""
    result = _parse_result(b64decode(value))
    if result.format != FORMAT:
        raise ValueError(f"it has format {result.format}, and this release reads {FORMAT}")
    return result


def build_verdicts(result: JobResult, job_id: str) -> Verdicts:
    return Verdicts(
        label=np.array(result.label),
        mse=np.frombuffer(bytearray(result.mse), "<f4"),
        score=np.frombuffer(bytearray(result.score), "<f4"),
        reason_index=np.frombuffer(bytearray(result.reason), np.uint8),
        reason_names=result.reason_names,
        model=result.model,
        sources=result.sources,
        job_id=job_id,
    )


def encode_failure(cause: str) -> bytes:
    """Compress `cause`, because RQ's readers always decompress this field."""
    return b64encode(zlib.compress(cause.encode(errors="backslashreplace")))


def decode_failure(value: bytes) -> str:
    try:
        cause = zlib.decompressobj().decompress(b64decode(value), 1 << 16)
    except (ValueError, zlib.error):
        cause = b""
    return cause.decode(errors="replace") or "its cause is missing or unreadable"
