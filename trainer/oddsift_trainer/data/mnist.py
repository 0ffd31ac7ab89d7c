"""Downloads MNIST's training set once, and verifies its checksums at every use."""

import gzip
import http.client
import logging
import urllib.request
import zlib
from pathlib import Path

import pooch

from oddsift.errors import SetupError

log = logging.getLogger(__name__)

_IMAGES_NAME = "train-images-idx3-ubyte"
# Of the decompressed files, because mirrors gzip the same data differently.
CHECKSUMS = {
    _IMAGES_NAME: "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
}
_MAX_BYTES = 64 << 20


def fetch_mnist(base_url: str, cache: Path | None = None) -> Path:
    """Return the path of the images' IDX file. The labels' file is in the same directory."""
    directory = Path(cache or pooch.os_cache("oddsift")) / "mnist"
    pooch.get_logger().setLevel(logging.WARNING)
    for name, checksum in CHECKSUMS.items():
        url = f"{base_url.rstrip('/')}/{name}.gz"
        try:
            pooch.retrieve(url, checksum, name, directory, downloader=_download_and_decompress)
        except (OSError, EOFError, ValueError, zlib.error, http.client.HTTPException) as error:
            raise SetupError(
                f"can't download {url}: {error}\n"
                "Name a mirror with --mnist-url, or pass the path of a local file."
            ) from error
    return directory / _IMAGES_NAME


def _download_and_decompress(url: str, target: str, _: object) -> None:
    log.info("downloading %s", url)
    with urllib.request.urlopen(url, timeout=30) as response, gzip.open(response) as content:
        Path(target).write_bytes(content.read(_MAX_BYTES))
