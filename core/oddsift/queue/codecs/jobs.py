"""Encodes and decodes jobs, in the format that docs/queue-format.md specifies."""

import math
import os
import re
import reprlib
import uuid
import zlib
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import lz4.block
import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from oddsift.errors import InputError
from oddsift.queue.codecs.chunks import ChunkedContent, split_content
from oddsift.queue.codecs.protocol import JOB_FUNCTION
from oddsift.schema.batch import Batch, Sources
from oddsift.schema.images import validate_pixels
from oddsift.schema.labels import Label, check_entry_count, normalize_labels
from oddsift.schema.limits import MAX_IMAGES, MAX_PIXEL_BYTES, MAX_SOURCE_LENGTH, MAX_TEXT_BYTES
from oddsift.schema.manifest import Manifest
from oddsift.schema.model_input import Values

FORMAT = 1

DtypeName = Literal["uint8", "float32", "float64"]
Content = bytes | bytearray

_MAX_CALL_BYTES = 4096
# A larger job is chunked. The first limit bounds a command, and the second a worker's copies.
_MAX_INLINE_BYTES, _MAX_INLINE_UNPACKED_BYTES = 4 << 20, 16 << 20
_JOB_ID_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,128}")
_DTYPES = {"uint8": "u1", "float32": "<f4", "float64": "<f8"}
_DTYPE_BY_ITEMSIZE: dict[int, DtypeName] = {1: "uint8", 4: "float32", 8: "float64"}
_AxisLength = Annotated[int, msgspec.Meta(ge=0, le=MAX_PIXEL_BYTES)]


class Header(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    format: int
    shape: Annotated[tuple[_AxisLength, ...], msgspec.Meta(min_length=1, max_length=4)]
    dtype: DtypeName
    codec: Literal["raw", "lz4"] = "raw"
    input: str | None = None
    digest: str | None = None


class EnqueueOptions(msgspec.Struct, omit_defaults=True):
    """The enqueue script's first argument."""

    allow_volatile_redis: bool = False
    result_ttl: int | None = None


class EncodedJob(NamedTuple):
    id: str
    has_custom_id: bool
    content: tuple[bytes, bytes, bytes, bytes]
    """Header, labels, sources and pixels, as the enqueue script takes them after the id."""
    digest: str
    chunks: ChunkedContent | None
    """A large job's labels, sources and pixels, which are then empty in `content`."""


class ModelMismatchError(InputError):
    """The job was valid for the model that its producer saw, so a rollback can recover it."""


class DecodedJob(NamedTuple):
    rows: Values
    claimed: NDArray[np.intp]
    sources: list[str] | None


class _FormatField(msgspec.Struct):
    format: int


_parse_call = msgspec.json.Decoder(tuple[str, None, msgspec.Raw, msgspec.Raw]).decode
_parse_format = msgspec.json.Decoder(_FormatField).decode
_parse_header = msgspec.json.Decoder(Header).decode
_parse_labels = msgspec.json.Decoder(list[Label | None]).decode
parse_sources = msgspec.json.Decoder(list[str]).decode


def get_dtype_name(pixels: Values) -> DtypeName:
    return _DTYPE_BY_ITEMSIZE[pixels.itemsize]


def encode_job(batch: Batch, manifest: Manifest | None) -> EncodedJob:
    """Validate and encode `batch`. If `manifest` is None, the worker completes the validation."""
    job_id = uuid.uuid4().hex if batch.job_id is None else batch.job_id
    if not (isinstance(job_id, str) and _JOB_ID_PATTERN.fullmatch(job_id)):
        raise InputError(f"the job id {job_id!r} must be 1 to 128 letters, digits, _ or -")
    input_spec = batch.prepared_for or (manifest.input if manifest else None)
    if manifest and input_spec and input_spec.fingerprint != manifest.input.fingerprint:
        raise InputError(
            f"the batch was prepared as {input_spec}, and the model that is now published "
            f"takes {manifest.input}: prepare it again"
        )
    pixels = (manifest.input.validate_values if manifest else validate_pixels)(batch.images)
    labels, sources = normalize_labels(batch.labels), _normalize_sources(batch.sources)
    if manifest:
        pixels = manifest.input.flatten_rows(pixels).reshape(-1, *manifest.input.shape)
        manifest.label_encoder.encode_labels(labels, len(pixels))
        image_count = len(pixels)
    else:
        image_count = _infer_image_count(pixels, labels or sources)
        check_entry_count("label", labels, image_count)
    check_entry_count("source", sources, image_count)
    _check_job_size(image_count, pixels.nbytes)

    raw_pixels = pixels.tobytes()
    labels_json = _encode_json("labels", labels and [*map(_convert_label, labels)])
    sources_json = _encode_json("sources", sources)
    if len(sources_json) > MAX_SOURCE_LENGTH:
        _check_source_lengths(sources or [])
    digest = xxhash.xxh3_128(raw_pixels)  # It need only detect the accidental reuse of an id.
    digest.update(b"\0%d\0%b\0%b" % (pixels.itemsize, labels_json, sources_json))
    packed, chunks = raw_pixels, None
    if len(raw_pixels) <= _MAX_INLINE_UNPACKED_BYTES:
        packed = min(raw_pixels, lz4.block.compress(raw_pixels, store_size=False), key=len)
    parts = (labels_json, sources_json, packed)
    if sum(map(len, parts)) > _MAX_INLINE_BYTES:
        parts, chunks = (b"", b"", b""), split_content(labels_json, sources_json, raw_pixels)
    header = Header(
        format=FORMAT,
        shape=pixels.shape,
        dtype=get_dtype_name(pixels),
        codec="raw" if chunks or packed is raw_pixels else "lz4",
        input=input_spec.fingerprint if input_spec else None,
        digest=digest.hexdigest(),
    )
    content = (msgspec.json.encode(header), *parts)
    return EncodedJob(job_id, batch.job_id is not None, content, digest.hexdigest(), chunks)


def decode_job(
    call: bytes, labels: Content, sources: Content, pixels: Content, manifest: Manifest
) -> DecodedJob:
    """Decode an untrusted job. Any defect raises InputError, which fails only that job."""
    header = _decode_header(call)
    _check_fingerprint(header, manifest)
    values = manifest.input.validate_values(_decode_pixels(pixels, header))
    rows, claimed_indices = _validate_batch(header, values, labels, manifest)
    source_list = _decode_json("sources", sources, parse_sources)
    check_entry_count("source", source_list, len(rows))
    return DecodedJob(rows, claimed_indices, source_list)


def find_mismatch(call: bytes, labels: Content, manifest: Manifest) -> str | None:
    """Return why the model would fail the job, or None. The pixels are not checked."""
    try:
        header = _decode_header(call)
        _check_fingerprint(header, manifest)
        _validate_batch(header, np.broadcast_to(np.uint8(0), header.shape), labels, manifest)
    except ValueError as error:
        return str(error)
    return None


def _check_fingerprint(header: Header, manifest: Manifest) -> None:
    if header.input not in (None, manifest.input.fingerprint):
        raise ModelMismatchError(
            f"the job was made for input {reprlib.repr(header.input)}, and model {manifest.version}"
            f" takes {manifest.input.fingerprint}, {manifest.input}"
        )


def _validate_batch(
    header: Header, pixels: Values, labels: Content, manifest: Manifest
) -> tuple[Values, NDArray[np.intp]]:
    rows = manifest.input.flatten_rows(pixels)
    _check_job_size(len(rows), rows.nbytes)
    label_entries = _decode_json("labels", labels, _parse_labels)
    try:
        return rows, manifest.label_encoder.encode_labels(label_entries, len(rows))
    except InputError as error:
        check_entry_count("label", label_entries, len(rows))  # No model accepts a wrong count.
        # A job with a fingerprint had its labels validated against another model's classes.
        raise (ModelMismatchError if header.input else InputError)(str(error)) from error


def _decode_header(call: bytes) -> Header:
    try:
        if call.startswith(b"\x78"):  # RQ deflates a job's call whenever it saves the job.
            call = zlib.decompressobj().decompress(call, _MAX_CALL_BYTES + 1)
        if call.startswith(b"\x80"):
            raise ValueError("it is pickled, and oddsift never unpickles")
        if len(call) > _MAX_CALL_BYTES:
            raise ValueError(f"it is longer than {_MAX_CALL_BYTES} bytes")
        function, _, _, header = _parse_call(call)
        if function != JOB_FUNCTION:
            raise ValueError(f"it names {reprlib.repr(function)}; expected {JOB_FUNCTION}")
        if (version := _parse_format(header).format) != FORMAT:
            raise ValueError(f"it has format {version}, and this worker reads {FORMAT}")
        return _parse_header(header)
    except (ValueError, msgspec.DecodeError, RecursionError, zlib.error) as error:
        raise InputError(
            f"the job's call is not valid: {error}; "
            "submit with `Client` or the queue's enqueue script, not with RQ's `enqueue`"
        ) from error


def _decode_pixels(pixels: Content, header: Header) -> Values:
    dtype = np.dtype(_DTYPES[header.dtype])
    size_bytes = math.prod(header.shape) * dtype.itemsize
    _check_job_size(0, size_bytes)
    try:
        if header.codec == "lz4":
            pixels = lz4.block.decompress(pixels, uncompressed_size=size_bytes)
        if len(pixels) != size_bytes:
            raise ValueError(f"there are {len(pixels)}")
        return np.frombuffer(pixels, dtype).reshape(header.shape)
    except (ValueError, lz4.block.LZ4BlockError) as error:
        raise InputError(
            f"the pixels are damaged: {header.dtype} {header.shape} is {size_bytes} bytes; {error}"
        ) from error


def _check_job_size(image_count: int, pixel_bytes: int) -> None:
    if image_count > MAX_IMAGES or pixel_bytes > MAX_PIXEL_BYTES:
        raise InputError(
            f"the batch is too large: a job holds at most {MAX_IMAGES:,} images and "
            f"{MAX_PIXEL_BYTES >> 20} MiB of pixels; split it"
        )


def _infer_image_count(pixels: Values, entries: list[Any] | None) -> int:
    """Without a model, (28, 28) is 1 image or 28 flat ones. A single label or source means 1."""
    if not 1 <= pixels.ndim <= 4:
        raise InputError(f"wrong shape {pixels.shape}: expected 1 to 4 axes")
    is_single_image = pixels.ndim == 1 or (pixels.ndim < 4 and len(entries or ()) == 1)
    return 1 if is_single_image else len(pixels)


def _convert_label(label: object) -> Label | None:
    if label is None or type(label) in (int, str):
        return label  # type: ignore[return-value]
    if isinstance(label, str):
        return str(label)
    if isinstance(label, int | float | np.number | np.bool_) and float(label).is_integer():
        return int(label)
    raise InputError(f"labels must be integers, strings or None, not {label!r}")


def _normalize_sources(sources: Sources) -> list[str] | None:
    if sources is None:
        return None
    entries = [sources] if isinstance(sources, str | os.PathLike) else sources
    try:
        return [str(os.fsdecode(entry)) for entry in entries]
    except TypeError as error:
        raise InputError(f"sources must be one string per image: {error}") from error


def _check_source_lengths(sources: list[str]) -> None:
    for index, source in enumerate(sources):
        if len(source) > MAX_SOURCE_LENGTH:
            raise InputError(
                f"the source of image {index} has {len(source):,} characters; expected at most "
                f"{MAX_SOURCE_LENGTH:,}"
            )


def _encode_json(part: str, entries: list[Any] | None) -> bytes:
    try:
        text = msgspec.json.encode(entries) if entries is not None else b""
    except UnicodeEncodeError as error:
        raise InputError(f"the {part} are not valid text: {error.object!r}") from error
    _check_text_size(part, text)
    return text


def _decode_json(part: str, text: Content, parse: Callable[[Content], Any]) -> list[Any] | None:
    _check_text_size(part, text)
    try:
        return parse(text) if text else None
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"the job's {part} are not valid: {error}") from error


def _check_text_size(part: str, text: Content) -> None:
    if len(text) > MAX_TEXT_BYTES:
        raise InputError(f"the {part} exceed {MAX_TEXT_BYTES >> 20} MiB as JSON: split the batch")
