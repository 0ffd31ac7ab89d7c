"""Reading IDX, .npy and .npz files."""

import gzip
import re
import struct
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from oddsift import InputError
from oddsift.readers.chunks import ReadOptions, ReadRequest
from oddsift.readers.image_sets import find_image_sets
from oddsift.readers.progress import ReadProgress
from oddsift.readers.reader import read_chunks
from oddsift.schema.labels import LabelEncoder, normalize_labels
from oddsift.schema.model_input import CenterDigit, ImageInput
from oddsift_trainer.config.preset_selection import ConfigRequest
from oddsift_trainer.data.input_inference import InputOverrides
from oddsift_trainer.data.training_set import read_training_set
from support import read_files, write_idx

DIGIT_MANIFEST = SimpleNamespace(
    input=ImageInput((28, 28), "dark", CenterDigit(20)),
    label_encoder=LabelEncoder(tuple(range(10))),
)
FILE_NAMES = ["a", "a.gz", "a.npy", "a.npz"]


def save_array(path, array):
    {".npy": np.save, ".npz": np.savez_compressed}.get(path.suffix, write_idx)(path, array)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("readers")


@given(arrays(np.uint8, array_shapes(max_dims=4, min_side=0)), st.sampled_from(["a", "a.gz"]))
def test_idx_files_round_trip(directory, array, name):
    (image_set,) = find_image_sets(write_idx(directory / name, array))
    np.testing.assert_array_equal(image_set.images.read_array(), array, strict=True)


def test_gzipped_npy_file_round_trips(tmp_path, digits):
    with gzip.open(tmp_path / "a.npy.gz", "wb") as file:
        np.save(file, digits[:3])
    np.testing.assert_array_equal(
        find_image_sets(tmp_path / "a.npy.gz")[0].images.read_array(), digits[:3]
    )


@given(st.sampled_from(FILE_NAMES), st.floats(0, 1, exclude_max=True))
def test_truncated_file_is_rejected_with_its_name(directory, digits, name, kept_fraction):
    path = directory / name
    save_array(path, digits[:2])
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * kept_fraction)])
    with pytest.raises(InputError, match=f"can't read .*{name}"):
        find_image_sets(path)[0].images.read_array()


@pytest.mark.parametrize(
    ("images_name", "labels_name"),
    [
        ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"),
        ("train-images-idx3-ubyte", "train-labels-idx1-ubyte.gz"),
        ("t10k-images.idx3-ubyte", "t10k-labels.idx1-ubyte"),
    ],
)
def test_idx_labels_are_found_in_the_sibling_file(
    tmp_path, digits, labels, images_name, labels_name
):
    write_idx(tmp_path / labels_name, labels[:5])
    (image_set,) = find_image_sets(write_idx(tmp_path / images_name, digits[:5]))
    np.testing.assert_array_equal(image_set.labels.read_array(), labels[:5])


def test_uncompressed_file_with_gz_extension_is_read(tmp_path, digits):
    path = write_idx(tmp_path / "a", digits[:5]).rename(tmp_path / "a.gz")
    np.testing.assert_array_equal(find_image_sets(path)[0].images.read_array(), digits[:5])


@pytest.mark.parametrize(
    "names",
    [("images", "labels"), ("X", "y"), ("arr_0", "arr_1"), ("data", "target"), ("scans", "labels")],
)
def test_npz_arrays_are_found_by_conventional_names(tmp_path, digits, labels, names):
    np.savez(
        tmp_path / "a.npz",
        **{names[0]: digits[:5], names[1]: labels[:5]},
        image_ids=range(5),
        classes=range(10),
    )
    (image_set,) = find_image_sets(tmp_path / "a.npz")
    np.testing.assert_array_equal(image_set.images.read_array(), digits[:5])
    np.testing.assert_array_equal(image_set.labels.read_array(), labels[:5])


def test_npz_labels_are_paired_by_split_name(tmp_path, digits):
    path = tmp_path / "a.npz"
    np.savez(path, x_train=digits[:2], y_test=[b"cat"], x_test=digits[:1], y_train=[4, 5])
    labels_by_source = {
        image_set.source: normalize_labels(image_set.labels.read_array())
        for image_set in find_image_sets(path)
    }
    assert labels_by_source == {
        f"{path}:x_train": [4, 5],
        f"{path}:x_test": ["cat"],
    }


def test_pickled_arrays_are_rejected(tmp_path):
    np.savez(tmp_path / "a.npz", images=np.array([print], object))
    with pytest.raises(InputError, match="Object arrays"):
        find_image_sets(tmp_path / "a.npz")[0].images.read_array()


@pytest.mark.parametrize(
    ("image_count", "cause"), [(2**31, "over 1,024 GiB"), (2**24, "over 8 GiB")]
)
def test_oversized_array_is_rejected_from_its_header(tmp_path, image_count, cause):
    (tmp_path / "a.gz").write_bytes(gzip.compress(struct.pack(">4I", 0x803, image_count, 28, 28)))
    with pytest.raises(InputError, match=cause):
        find_image_sets(tmp_path / "a.gz")[0].images.read_array()


@given(
    arrays(st.sampled_from(["u1", ">f4", "?"]), array_shapes(max_dims=4)),
    st.sampled_from([np.ascontiguousarray, np.asfortranarray]),
    st.sampled_from(["a.npy", "a.npz"]),
    st.integers(1, 7),
)
def test_blocks_concatenate_to_the_array(directory, array, convert_order, name, max_rows):
    save_array(directory / name, convert_order(array))
    blocks = list(find_image_sets(directory / name)[0].images.read_blocks(max_rows))
    assert max(map(len, blocks)) <= max_rows
    np.testing.assert_array_equal(np.concatenate(blocks), array)


def test_late_error_is_reported_before_the_first_chunk(tmp_path, caplog):
    images = np.zeros((9000, 28, 28), np.float16)
    images[8200, 1, 2] = np.nan
    save_array(tmp_path / "a.npy", images)
    save_array(tmp_path / "a.gz", np.zeros(images.shape, np.uint8))
    compressed = (tmp_path / "a.gz").read_bytes()
    (tmp_path / "a.gz").write_bytes(compressed[:-8] + bytes(4) + compressed[-4:])
    for name, cause in (("a.npy", r"from image 8192: .*NaN.*\[8, 1, 2\]"), ("a.gz", "CRC")):
        assert read_files([tmp_path / name], DIGIT_MANIFEST).rows == []
        assert re.search(cause, caplog.messages[-1])


@pytest.mark.parametrize("shape", [(28, 28), (1, 28, 28), (28, 28, 1)])
def test_single_image_and_label_need_no_batch_axis(tmp_path, digits, shape):
    np.savez(tmp_path / "a.npz", image=np.asfortranarray(digits[0].reshape(shape)), label=7)
    result = read_files([tmp_path / "a.npz"], DIGIT_MANIFEST)
    assert (result.rows, result.labels) == ([digits[0].ravel().tolist()], [7])


@pytest.mark.parametrize(
    ("shape", "cause"), [((2**24, 28, 28), "over 8 GiB"), ((1, 60_000, 60_000), "2,097,152 values")]
)
def test_training_rejects_oversized_input_from_its_header(tmp_path, shape, cause):
    (tmp_path / "a").write_bytes(struct.pack(">4I", 0x803, *shape))
    with pytest.raises(InputError, match=cause):
        read_training_set(
            [tmp_path / "a"], ReadOptions(), InputOverrides(), ReadProgress(), ConfigRequest()
        )


def test_oversized_image_is_rejected_from_its_header_without_a_model(tmp_path, caplog):
    (tmp_path / "a").write_bytes(struct.pack(">4I", 0x803, 1, 60_000, 60_000))
    assert not list(read_chunks([tmp_path / "a"], ReadRequest(None, None)))
    assert "over 256 MiB" in caplog.text
