"""Decoding gives the pixels that a viewer displays, for every supported encoding."""

import io
import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageOps

from oddsift import InputError
from oddsift.imaging.decoding import decode_simple_png
from oddsift.imaging.preparation import prepare_images
from oddsift.schema.model_input import CenterDigit, ImageInput, Resize
from support import encode_image

DIGIT_INPUT = ImageInput((28, 28), "dark", CenterDigit(20))
FORMATS = {
    "PNG": {},
    "JPEG": {"quality": 100},
    "BMP": {},
    "TIFF": {"compression": "tiff_lzw"},
    "WebP": {"lossless": True},
}
GRAY = np.random.default_rng(0).integers(0, 256, (6, 9), np.uint8)


def decode_images(sources, shape=GRAY.shape):
    return prepare_images(sources, ImageInput(shape, "light", Resize()))


def encode_png_chunk(chunk_type, content):
    checksum = zlib.crc32(chunk_type + content)
    return struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", checksum)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_each_format_is_read_from_a_path_bytes_or_a_pillow_image(tmp_path, name, mode):
    content = encode_image(Image.fromarray(GRAY).convert(mode), name, **FORMATS[name])
    (path := tmp_path / "misnamed.png").write_bytes(content)
    sources = [path, str(path), content, bytearray(content), Image.open(io.BytesIO(content))]
    np.testing.assert_allclose(decode_images(sources), [GRAY] * 5, atol=2 * (name == "JPEG"))
    for source in sources:
        assert decode_images(source).shape == (1, *GRAY.shape)


@given(arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3]))))
def test_simple_png_equals_a_png_with_metadata(pixels):
    pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    contents = [encode_image(pixels), encode_image(pixels, dpi=(300, 300))]
    np.testing.assert_array_equal(decode_images(contents, pixels.shape), [pixels] * 2)
    assert [decode_simple_png(content) is None for content in contents] == [False, True]


def test_png_orientation_after_the_pixel_data_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 3  # Rotated by 180 degrees.
    content, chunk = encode_image(GRAY), encode_png_chunk(b"eXIf", exif.tobytes()[6:])
    images = decode_images(content[:-12] + chunk + content[-12:])
    np.testing.assert_array_equal(images, [GRAY[::-1, ::-1]])


def test_simple_png_with_a_wrong_header_checksum_is_rejected():
    content = encode_image(GRAY)
    with pytest.raises(InputError, match="damaged or truncated"):
        decode_images(content[:29] + bytes(4) + content[33:])


@pytest.mark.parametrize(
    ("values", "name", "options"),
    [
        (GRAY * np.uint16(257), "PNG", {}),
        (GRAY * np.uint16(256), "TIFF", {}),
        ((GRAY * np.uint16(257)).astype(">u2"), "TIFF", {}),
        (~GRAY * np.uint16(257), "TIFF", {"tiffinfo": {262: 0}}),
        (GRAY / np.float32(255), "TIFF", {}),
    ],
)
def test_high_bit_depth_gray_is_scaled_to_8_bits(values, name, options):
    np.testing.assert_array_equal(decode_images(encode_image(values, name, **options)), [GRAY])


@pytest.mark.parametrize("name", ["PNG", "JPEG", "TIFF", "WebP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_is_applied(name, orientation):
    exif = Image.Exif()
    exif[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)  # The inverse transform.
    stored = ImageOps.exif_transpose(Image.open(io.BytesIO(encode_image(GRAY, exif=exif))))
    exif[0x0112] = orientation
    content = encode_image(np.asarray(stored), name, exif=exif, **FORMATS[name])
    images = decode_images([content, Image.open(io.BytesIO(content))])
    np.testing.assert_allclose(images, [GRAY] * 2, atol=2 * (name == "JPEG"))


def test_damaged_exif_is_ignored():
    np.testing.assert_array_equal(
        decode_images(encode_image(GRAY, exif=b"Exif\0\0rubbish!")), [GRAY]
    )


def test_transparent_background_is_prepared_like_an_opaque_one(digits):
    foreground = np.kron(digits[0], np.ones((4, 4), np.uint8))
    black, white = (
        np.dstack([np.full_like(foreground, level)] * 3 + [foreground]) for level in (0, 255)
    )
    palette = Image.fromarray(np.uint8(foreground > 127)).convert("P")
    palette.putpalette([0, 0, 0, 0, 0, 0])
    for transparent, opaque in [
        (encode_image(black), ~foreground),
        (encode_image(black[..., 2:]), ~foreground),
        (encode_image(black, "WebP", lossless=True), ~foreground),
        (encode_image(palette, transparency=0), foreground <= 127),
        (encode_image(white), foreground),
    ]:
        images = prepare_images([transparent, encode_image(opaque)], DIGIT_INPUT)
        np.testing.assert_array_equal(*images)


def test_cmyk_is_not_inverted():
    content = encode_image(Image.fromarray(GRAY).convert("CMYK"), "JPEG", quality=100)
    np.testing.assert_allclose(decode_images(content), [GRAY], atol=3)


def test_every_tiff_page_is_read_in_any_size_and_mode():
    first = Image.fromarray(GRAY)
    thumbnail = first.copy()
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    pages = [thumbnail, Image.new("RGB", (90, 60), (7, 7, 7)), Image.new("1", (9, 6), 1)]
    images = decode_images(encode_image(first, "TIFF", save_all=True, append_images=pages))
    np.testing.assert_array_equal(images, [GRAY, GRAY * 0 + 7, GRAY * 0 + 255])


@pytest.mark.parametrize(("name", "page_count"), [("PNG", 2), ("WebP", 2), ("MPO", 1)])
def test_animation_yields_all_frames_and_mpo_only_the_first(name, page_count):
    first, second = (Image.fromarray(gray).convert("RGB") for gray in (GRAY, ~GRAY))
    options = {"save_all": True, "append_images": [second], "lossless": True, "quality": 100}
    images = decode_images(encode_image(first, name, **options))
    np.testing.assert_allclose(images, [GRAY, ~GRAY][:page_count], atol=2)


def test_downsampling_preserves_thin_lines():
    photo = np.full((1500, 2000, 3), 255, np.uint8)
    photo[:, 1000:1004, 1:] = 0
    for name in ("PNG", "JPEG"):
        (image,) = decode_images(encode_image(photo, name), (48, 64, 3))
        assert (255 - image[..., 1]).mean() == pytest.approx(255 * 4 / 2000, rel=0.2)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF", "ignore:Truncated File")
@pytest.mark.parametrize("name", FORMATS)
def test_truncated_file_is_rejected_or_decoded_in_full(name):
    image = Image.fromarray(GRAY)
    options = {"save_all": True, "append_images": [image]} if name == "TIFF" else {}
    content = encode_image(image, name, **options)
    expected, rejected_count = decode_images(content), 0
    for length in range(len(content)):
        try:
            np.testing.assert_array_equal(decode_images(content[:length]), expected, strict=True)
        except InputError:
            rejected_count += 1
    assert rejected_count > 0.75 * len(content)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(st.sampled_from([*FORMATS]), st.integers(0, 200), st.binary(min_size=1, max_size=3))
def test_corrupted_file_yields_images_or_input_error(name, offset, replacement):
    content = encode_image(GRAY, name)
    with suppress(InputError):
        assert (
            decode_images(
                content[:offset] + replacement + content[offset + len(replacement) :]
            ).shape[1:]
            == GRAY.shape
        )


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", r"pictures\[1\]: it is empty"),
        (encode_image(GRAY, "GIF"), "not a PNG, JPEG, BMP, TIFF or WebP"),
        (encode_image(GRAY.astype(np.int32), "TIFF"), "range of its values.*ambiguous"),
        ("absent.png", "absent.png: No such file"),
        (GRAY, "of type ndarray"),
    ],
)
def test_unreadable_input_is_reported_with_its_name_and_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        decode_images([encode_image(GRAY), source])
