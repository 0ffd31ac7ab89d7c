"""Writes the PNG files of `scan --maps`."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from PIL.PngImagePlugin import PngInfo

from oddsift.errors import InputError
from oddsift.readers.chunks import InputChunk
from oddsift.readers.file_types import ANOMALY_MAP_SUFFIX
from oddsift.schema.explanation import Explanation
from oddsift.schema.images import Pixels
from oddsift.schema.model_input import ImageInput, InputSpec
from oddsift.utils.text import escape_surrogates
from oddsift.visualization.overlays import draw_overlay

# A smaller image is enlarged towards this size.
_MIN_SIDE = 256
# File systems allow 255 bytes.
_MAX_STEM_BYTES = 120
_DIGEST_BYTES = 8


class MapWriter:
    def __init__(self, directory: Path, input_spec: InputSpec, input_paths: Sequence[Path]) -> None:
        if not isinstance(input_spec, ImageInput):
            raise InputError(f"--maps needs an image model, and this model takes {input_spec}")
        self._directory, self._shape = directory, input_spec.shape
        # A directory's listing omits anomaly maps, so only a named input could be overwritten.
        for path in map(Path, map(os.path.realpath, input_paths)):
            is_map = path.name.endswith(ANOMALY_MAP_SUFFIX)
            if is_map and str(path.parent) == os.path.realpath(directory):
                raise InputError(
                    f"the input {path} is an anomaly map in --maps {directory}, and could be "
                    "overwritten: omit it, or choose another directory"
                )
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"can't create --maps {directory}: {error.strerror}") from error

    def write_maps(self, chunk: InputChunk, explanation: Explanation) -> list[str]:
        """Write each image's overlay, and return the files' paths."""
        paths, reconstructions = [], explanation.reconstruction
        for row, (source, index) in enumerate(zip(chunk.sources, chunk.indices, strict=True)):
            pixels = chunk.images[row].reshape(self._shape)
            reconstruction = None if reconstructions is None else reconstructions[row]
            max_side = max(_MIN_SIDE, *self._shape)
            overlay = draw_overlay(pixels, explanation.error[row], reconstruction, max_side)
            metadata = PngInfo()
            metadata.add_text("Source", source)
            metadata.add_text("Index", str(index))
            shows_index = bool(index) or not chunk.from_image_files
            path = self._directory / _build_file_name(source, index, shows_index, pixels)
            try:
                # Higher levels take several times as long, for a tenth less size.
                overlay.save(path, "PNG", pnginfo=metadata, compress_level=1)
            except OSError as error:
                raise InputError(f"can't write {path}: {error.strerror or error}") from error
            paths.append(escape_surrogates(path))
        return paths


def _build_file_name(source: str, index: int, shows_index: bool, pixels: Pixels) -> str:
    """The stem is for people. The digest makes the name unique, and the same in every scan."""
    stem = re.sub(r"[^\w.-]+", "_", source).encode()[-_MAX_STEM_BYTES:].decode(errors="ignore")
    # The pixels tell apart two sources that are equal only once their surrogates are escaped.
    identity = os.fsencode(f"{Path(source).absolute()}\0{index}\0") + pixels.tobytes()
    digest = hashlib.blake2b(identity, digest_size=_DIGEST_BYTES).hexdigest()
    # A leading dot would hide the file, and a leading hyphen would make it an option.
    parts = [stem.lstrip("._-"), str(index) * shows_index, digest]
    return "-".join(filter(None, parts)) + ANOMALY_MAP_SUFFIX
