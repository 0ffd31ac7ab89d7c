"""Decoding of the PngSuite files, and of oversized files under a memory limit."""

import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from oddsift.imaging.preparation import prepare_images
from oddsift.schema.model_input import ImageInput, Resize
from support import encode_image, get_shared_dataset

GRAY = np.random.default_rng(0).integers(0, 256, (6, 9), np.uint8)


def encode_png_chunk(chunk_type, content):
    checksum = zlib.crc32(chunk_type + content)
    return struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", checksum)


def test_every_pngsuite_file_is_decoded(detector):
    paths = sorted(get_shared_dataset("pngsuite").glob("*.png"))
    pixels = prepare_images(paths, ImageInput((32, 32, 3), "light", Resize()))
    images = dict(zip([path.stem for path in paths], pixels, strict=True))
    assert len(detector.score(detector.prepare(paths))) == len(images) == 161
    for name in [name for name in images if name.startswith("basi")]:
        np.testing.assert_array_equal(images[name], images[name.replace("basi", "basn")])
    assert len(np.unique(images["basn0g16"])) > 100
    for name in ("tbbn0g04", "tbwn0g16", "tbrn2c08", "tbbn2c16", "tbbn3p08", "basn6a08"):
        assert images[name][0, 0].tolist() == [255] * 3, name


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
def test_oversized_images_are_rejected_from_their_headers_under_a_memory_limit(tmp_path):
    header = encode_png_chunk(b"IHDR", struct.pack(">2I5B", 60_000, 60_000, 8, 2, 0, 0, 0))
    trailer = encode_png_chunk(b"IDAT", zlib.compress(bytes(1 << 20))) + encode_png_chunk(
        b"IEND", b""
    )
    jpeg, bmp = encode_image(GRAY, "JPEG"), encode_image(GRAY, "BMP")
    size_offset = jpeg.index(b"\xff\xc0") + 5
    large_page = Image.new("1", (10_000, 9_000))
    oversized_files = {
        "simple.png": b"\x89PNG\r\n\x1a\n" + header + trailer,
        "a.png": b"\x89PNG\r\n\x1a\n" + header + encode_png_chunk(b"tEXt", b"a\0b") + trailer,
        "a.jpg": jpeg[:size_offset] + struct.pack(">2H", 60_000, 60_000) + jpeg[size_offset + 4 :],
        "a.bmp": bmp[:18] + struct.pack("<2i", 60_000, 60_000) + bmp[26:],
        "a.tif": encode_image(
            GRAY > 0, "TIFF", save_all=True, append_images=[large_page], compression="group4"
        ),
    }
    for name, content in oversized_files.items():
        (tmp_path / name).write_bytes(content)
    code = """if True:
        import os, resource, sys
        from oddsift import InputError
        from oddsift.schema.model_input import ImageInput, Resize
        from oddsift.imaging.preparation import prepare_images
        used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used_bytes + (50 << 20),) * 2)
        for name in os.listdir():
            try:
                prepare_images(name, ImageInput((8, 8), "dark", Resize()))
            except InputError as error:
                print(error)"""
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.count("a page may have 1 to 80,000,000") == len(oversized_files), output
