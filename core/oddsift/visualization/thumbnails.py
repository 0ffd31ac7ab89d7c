"""Renders images as thumbnails, and embeds them in a page."""

import base64
import io

import numpy as np
from PIL import Image

from oddsift.schema.images import Pixels, Shape

MAX_SMALL_SIDE = 128
"""An image up to this size is shown enlarged, pixel for pixel. A larger one is a photo."""
_JPEG_QUALITY = 85


def is_photo(shape: Shape) -> bool:
    return len(shape) > 1 and max(shape[:2]) > MAX_SMALL_SIDE


def create_thumbnail(pixels: Pixels, max_side: int = MAX_SMALL_SIDE) -> Image.Image:
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
    image = Image.fromarray(pixels)
    image.thumbnail((max_side, max_side))
    return image


def encode_data_uri(image: Image.Image) -> str:
    """A photo is encoded as JPEG, which is several times smaller and faster than PNG."""
    image_format, file = "jpeg" if is_photo(image.size) else "png", io.BytesIO()
    # Chroma subsampling would blur an overlay's thin outlines. A format ignores unknown options.
    image.save(file, image_format, quality=_JPEG_QUALITY, subsampling=0, compress_level=1)
    return f"data:image/{image_format};base64,{base64.b64encode(file.getvalue()).decode()}"
