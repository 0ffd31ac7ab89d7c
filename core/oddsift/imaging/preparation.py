"""Converts image files to a model's input arrays, as its manifest specifies."""

import math
import os
from collections.abc import Iterable

import numpy as np
from PIL import Image

from oddsift.errors import InputError, wrap_read_errors
from oddsift.imaging.background import GrayImage, has_dark_foreground
from oddsift.imaging.centering import MAX_PAGE_SIDE, center_digit
from oddsift.imaging.decoding import ImageSource, decode_simple_png, normalize_image, read_pages
from oddsift.schema.batch import PreparedImages
from oddsift.schema.images import Pixels, normalize_polarity
from oddsift.schema.model_input import CenterDigit, ImageInput, InputSpec

Picture = ImageSource | bytearray | memoryview | Image.Image

# Downsampling by an integer factor is fast. It stops at this multiple of the target size.
_REDUCING_GAP = 4


def prepare_images(pictures: Picture | Iterable[Picture], input_spec: InputSpec) -> Pixels:
    """Return one image for each page, in order. A Pillow image gives its current frame."""
    input_spec = require_image_input(input_spec)
    if isinstance(pictures, str | bytes | bytearray | memoryview):
        pictures = [pictures]
    pages: list[bytes] = []
    for index, source in enumerate(pictures if isinstance(pictures, Iterable) else [pictures]):
        name = source if isinstance(source, str | os.PathLike) else f"pictures[{index}]"
        with wrap_read_errors(name, ValueError, SyntaxError):
            if isinstance(source, Image.Image):
                pages.append(_prepare_page(normalize_image(source), input_spec))
            elif isinstance(source, bytes | bytearray | memoryview):
                pages += prepare_pages(bytes(source), input_spec)
            elif isinstance(source, str | os.PathLike):
                pages += prepare_pages(source, input_spec)
            else:
                raise InputError(
                    f"it is of type {type(source).__name__}; expected a path, encoded bytes or a "
                    "Pillow image (arrays are scored without preparation)"
                )
    pixels = np.frombuffer(bytearray().join(pages), np.uint8).view(PreparedImages)
    pixels.made_for = input_spec
    return pixels.reshape(-1, *input_spec.shape)


def require_image_input(input_spec: InputSpec) -> ImageInput:
    if not isinstance(input_spec, ImageInput):
        raise InputError(f"the model takes {input_spec}, not image files")
    return input_spec


def prepare_pages(source: ImageSource, spec: ImageInput) -> list[bytes]:
    """Return the raw pixels of each page of `source`."""
    is_digit = isinstance(spec.preparation, CenterDigit)
    if (pixels := decode_simple_png(source)) is None:
        min_side = MAX_PAGE_SIDE // 2 if is_digit else _REDUCING_GAP * max(spec.shape)
        return [_prepare_page(page, spec) for page in read_pages(source, min_side)]
    if pixels.shape == spec.shape and not (is_digit and _is_inverted(pixels, spec)):
        return [pixels.tobytes()]  # A round trip through Pillow would cost as much as decoding.
    return [_prepare_page(Image.fromarray(pixels), spec)]


def _prepare_page(page: Image.Image, spec: ImageInput) -> bytes:
    mode, target_size = "L" if len(spec.shape) == 2 else "RGB", (spec.shape[1], spec.shape[0])
    if page.mode != mode:
        page = page.convert(mode)
    if not isinstance(spec.preparation, CenterDigit):
        if page.size != target_size:
            page = page.resize(target_size, Image.Resampling.HAMMING, reducing_gap=_REDUCING_GAP)
        return page.tobytes()

    if page.size == target_size and not _is_inverted(gray := np.asarray(page), spec):
        return gray.tobytes()
    gray = np.asarray(page.reduce(math.ceil(max(page.size) / MAX_PAGE_SIDE)))
    digit = center_digit(gray, spec.shape, spec.preparation.box, spec.preparation.keeps_defects)
    return normalize_polarity(digit, spec.background).tobytes()


def _is_inverted(page: GrayImage, spec: ImageInput) -> bool:
    return has_dark_foreground(normalize_polarity(page, spec.background))
