"""The size limits of a job."""

MAX_IMAGES = 100_000
MAX_PIXEL_BYTES = 256 << 20
MAX_TEXT_BYTES = 64 << 20
"""For a job's labels, and for its sources, as JSON."""
MAX_SOURCE_LENGTH = 1 << 20
"""In characters. An outlier's record holds its source, and can't be split between commands."""


def get_max_image_count(image_bytes: int) -> int:
    """Return how many images of `image_bytes` bytes fit in one job."""
    return min(MAX_IMAGES, MAX_PIXEL_BYTES // max(image_bytes, 1))
