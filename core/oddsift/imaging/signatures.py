"""Detects an image file's format from its signature, since file extensions are often wrong."""

import re

IMAGE_FORMATS = "PNG, JPEG, BMP, TIFF or WebP"
SIGNATURE_BYTES = 18

_SIGNATURES = re.compile(
    rb"(?P<PNG>\x89PNG)|(?P<JPEG>\xff\xd8\xff)|(?P<BMP>BM.{12}.\0\0\0)"
    rb"|(?P<TIFF>II[*+]\0|MM\0[*+])|(?P<WebP>RIFF....WEBP)",
    re.DOTALL,
)


def detect_image_format(prefix: bytes) -> str | None:
    match = _SIGNATURES.match(prefix)
    return match and match.lastgroup
