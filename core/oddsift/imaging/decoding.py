"""Decodes an image file into its pages: upright, opaque, and in 8-bit gray or RGB."""

import io
import os
import re
import struct
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import IO

import numpy as np
from imagecodecs import SpngError, spng_decode
from numpy.typing import NDArray
from PIL import ExifTags, Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile

from oddsift.errors import InputError
from oddsift.imaging.signatures import IMAGE_FORMATS, SIGNATURE_BYTES, detect_image_format

# These are checked against the headers, before decompression. A3 at 600 dpi has 70 million pixels.
MAX_PAGE_PIXELS = 80_000_000
MAX_PAGES = 10_000
MAX_FILE_PIXELS = 10_000_000_000

ImageSource = str | os.PathLike[str] | bytes
"""An image file's path, or its content."""

# Pillow's other decoders are deliberately unreachable: one of them runs Ghostscript.
_DECODERS: dict[str, Callable[[IO[bytes]], Image.Image]] = {
    "PNG": PngImageFile,
    "JPEG": JpegImageFile,
    "BMP": BmpImageFile,
    "TIFF": TiffImageFile,
    "WebP": WebPImageFile,
}
# 8-bit gray or RGB, not interlaced, with no metadata chunk. Groups: width, height, IDAT length.
_SIMPLE_PNG = re.compile(rb"(?s)\x89PNG.{8}IHDR(....)(....)\x08[\0\2]\0\0\0....(....)IDAT")
_MAX_SIMPLE_PNG_BYTES = 1 << 14
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MIN_WHITE_LEVEL = 240


def read_pages(source: ImageSource, min_side: int) -> Iterator[Image.Image]:
    """Yield pages, each valid until the next. A JPEG may be downsampled as far as `min_side`."""
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            if not (prefix := file.read(SIGNATURE_BYTES)):
                raise InputError("it is empty")
            if (image_format := detect_image_format(prefix)) is None:
                raise InputError(f"it is not a {IMAGE_FORMATS} file")
            file.seek(0)
            image = _DECODERS[image_format](file)
            for frame_index in _list_frames(image):
                image.seek(frame_index)
                image.draft(None, (min_side, min_side))
                yield normalize_image(image)
    except Image.DecompressionBombError as error:
        message = f"it is too large: a page may have 1 to {MAX_PAGE_PIXELS:,} pixels"
        raise InputError(message) from error
    except Exception as error:  # Pillow raises many exception types for a damaged file.
        if isinstance(error, InputError) or getattr(error, "strerror", None):
            raise
        raise InputError(f"it is damaged or truncated ({str(error) or repr(error)})") from error


def decode_simple_png(source: ImageSource) -> NDArray[np.uint8] | None:
    """Decode a small PNG without metadata, three times faster than Pillow. Else return None."""
    content = source[:_MAX_SIMPLE_PNG_BYTES] if isinstance(source, bytes) else _read_prefix(source)
    if not (match := _SIMPLE_PNG.match(content)):
        return None
    width, height, data_bytes = map(int.from_bytes, match.groups())
    # libspng would ignore EXIF data after the pixels, and it allocates whatever the header says.
    if content[match.end() + data_bytes + 4 :] != _PNG_END or width * height > MAX_PAGE_PIXELS:
        return None
    try:
        return spng_decode(content)
    except SpngError:
        return None  # Pillow decides whether a damaged file is usable.


def normalize_image(image: Image.Image) -> Image.Image:
    """Return `image` as a viewer displays it, in mode L or RGB, without modifying it."""
    _check_size(1, image.size)
    image.load()  # This applies a TIFF's orientation, and reads the chunks after a PNG's pixels.
    page = _convert_to_8_bits(image)
    if page.has_transparency_data:
        page = _flatten_alpha(page.convert("RGBA"))
    elif page.mode not in ("L", "RGB"):
        page = page.convert("L" if page.mode == "1" else "RGB")
    method = _TRANSPOSE_BY_ORIENTATION.get(_get_orientation(image))
    return page if method is None else page.transpose(method)


def _read_prefix(path: str | os.PathLike[str]) -> bytes:
    """Avoid a file object, which takes as long to create as a tiny image takes to decode."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, _MAX_SIMPLE_PNG_BYTES)
    finally:
        os.close(descriptor)


def _list_frames(image: Image.Image) -> list[int]:
    if not isinstance(image, TiffImageFile):
        frame_count = getattr(image, "n_frames", 1)
        _check_size(frame_count, image.size)
        return [*range(frame_count)]
    frame_indices = []
    for index in count():
        try:
            image.seek(index)
        except EOFError:
            break
        _check_size(index + 1, image.size)
        if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1:  # 1 marks a thumbnail.
            frame_indices.append(index)
    return frame_indices or [0]


def _check_size(page_count: int, page_size: tuple[int, int]) -> None:
    width, height = page_size
    if not 0 < width * height <= MAX_PAGE_PIXELS:
        raise InputError(
            f"it has {width:,} by {height:,} pixels, and a page may have 1 to {MAX_PAGE_PIXELS:,}"
        )
    if page_count > MAX_PAGES or page_count * width * height > MAX_FILE_PIXELS:
        raise InputError(
            f"it has over {MAX_PAGES:,} pages or {MAX_FILE_PIXELS:,} pixels in total: split it"
        )


def _convert_to_8_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit and floating-point gray values, which Pillow's `convert` would clip."""
    if image.mode[0] not in "IF":
        return image
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    bit_depth = 12 if tags.get(ExifTags.Base.BitsPerSample) == (12,) else 16
    if image.mode.startswith("I;16"):
        gray = (values >> (bit_depth - 8)).astype(np.uint8)
    elif image.mode == "F" and values.min() >= 0 and values.max() <= 1:
        gray = np.rint(values * 255).astype(np.uint8)
    else:
        raise InputError(
            f"the range of its values, {values.min():g} to {values.max():g}, is ambiguous: "
            "save it with 8 or 16 unsigned bits, or as floats in 0..1"
        )
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # Zero is white.
        gray = ~gray
    if (transparent_value := image.info.get("transparency")) is not None:
        gray[values == transparent_value] = 255
    return Image.fromarray(gray)


def _flatten_alpha(image: Image.Image) -> Image.Image:
    """Composite `image` onto white, or onto black if its foreground is entirely white."""

    def composite_onto(color: str) -> Image.Image:
        page = Image.new("RGB", image.size, color)
        page.paste(image, mask=image)
        return page

    page = composite_onto("white")
    if any(page.convert("L").histogram()[:_MIN_WHITE_LEVEL]):
        return page
    opaque_count = sum(image.getchannel("A").histogram()[128:])
    return composite_onto("black") if 0 < 2 * opaque_count < page.width * page.height else page


def _get_orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):
        return 1  # Viewers also ignore damaged EXIF data.
