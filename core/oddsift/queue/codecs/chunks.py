"""The chunk format of a large job, which limits each Redis command to a few megabytes."""

from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

import lz4.block
import msgspec

from oddsift.errors import InputError
from oddsift.schema.limits import MAX_PIXEL_BYTES, MAX_TEXT_BYTES

# Even if LZ4 expands it, a chunk stays within the allocator's 1 MiB size class.
CHUNK_BYTES = 1_000_000

Part = Literal["labels", "sources", "pixels"]
TextByteCount = Annotated[int, msgspec.Meta(ge=0, le=MAX_TEXT_BYTES)]


class ChunkLayout(msgspec.Struct, forbid_unknown_fields=True):
    """The job hash's field `chunks`: the uncompressed size of each part, in bytes."""

    format: Literal[1]
    labels: TextByteCount
    sources: TextByteCount
    pixels: Annotated[int, msgspec.Meta(ge=0, le=MAX_PIXEL_BYTES)]


class ChunkedContent(NamedTuple):
    layout: ChunkLayout
    fields: dict[str, bytes]  # Each chunk as one LZ4 block, by its field in the job's hash.


def split_content(labels: bytes, sources: bytes, pixels: bytes) -> ChunkedContent:
    parts: dict[Part, bytes] = {"labels": labels, "sources": sources, "pixels": pixels}
    fields = {
        field: lz4.block.compress(memoryview(content)[span], store_size=False)
        for part, content in parts.items()
        for field, span in list_chunks(part, len(content))
    }
    return ChunkedContent(ChunkLayout(1, len(labels), len(sources), len(pixels)), fields)


def list_chunks(part: Part, size_bytes: int) -> Iterator[tuple[str, slice]]:
    """Yield each chunk's hash field and its byte range in the uncompressed `part`."""
    for index, start in enumerate(range(0, size_bytes, CHUNK_BYTES)):
        yield f"chunk:{part}:{index}", slice(start, min(start + CHUNK_BYTES, size_bytes))


def parse_layout(layout_json: bytes) -> ChunkLayout:
    try:
        return msgspec.json.decode(layout_json, type=ChunkLayout)
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"the job's `chunks` field is not valid: {error}") from error


def decompress_chunk(field: str, chunk: bytes | None, output: memoryview) -> None:
    """Fill `output`. Unlike a bytearray's slice, it raises for a chunk of the wrong length."""
    if chunk is None:
        raise InputError(f"the job's field `{field}` is missing from Redis")
    try:
        output[:] = lz4.block.decompress(chunk, len(output))
    except (ValueError, lz4.block.LZ4BlockError) as error:
        raise InputError(
            f"the job's field `{field}` is damaged: expected {len(output)} bytes in LZ4"
        ) from error
