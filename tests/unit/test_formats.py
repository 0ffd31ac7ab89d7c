"""Properties of the job and result codecs."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from msgspec.structs import replace

from oddsift import Batch, InputError, Verdicts
from oddsift.artifacts.model_directory import read_model
from oddsift.queue.codecs.jobs import decode_job, encode_job
from oddsift.queue.codecs.results import ResultEncoder, build_verdicts, decode_result
from queue_support import rename_classes
from support import STORED_MODELS


@pytest.fixture(scope="module")
def color_manifest():
    return rename_classes(read_model(STORED_MODELS / "color"), ["=red", "blå"]).manifest


@pytest.fixture(scope="module")
def digit_manifest():
    manifest = read_model(STORED_MODELS / "class_rates").manifest
    return replace(manifest, input=replace(manifest.input, shape=(28, 28)))


def build_claimed_parts(job):
    header, *parts = job.content
    return [b'["oddsift.score",null,[],%b]' % header, *parts]


def generate_optional_list(length, strategy):
    return st.none() | st.lists(strategy, min_size=length, max_size=length)


@given(st.data(), st.integers(0, 4), st.booleans())
def test_job_round_trips(color_manifest, data, image_count, has_manifest):
    shape, labels_or_none = (image_count, 8, 10, 3), [*color_manifest.classes, None]
    images = data.draw(
        arrays(np.uint8, shape) | arrays(np.float32, shape, elements=st.floats(0, 1, width=32))
    )
    labels = data.draw(generate_optional_list(image_count, st.sampled_from(labels_or_none)))
    sources = data.draw(generate_optional_list(image_count, st.text()))
    job = encode_job(Batch(images, labels, sources), color_manifest if has_manifest else None)

    rows, class_indices, decoded_sources = decode_job(*build_claimed_parts(job), color_manifest)
    np.testing.assert_array_equal(rows.reshape(shape), images, strict=True)
    assert [labels_or_none[index] for index in class_indices] == (labels or [None] * image_count)
    assert decoded_sources == sources


@settings(max_examples=1000)
@given(st.integers(0, 3), st.integers(0, 170), st.integers(0, 9), st.binary(max_size=4))
def test_corrupt_job_decodes_completely_or_raises_input_error(
    digit_manifest, digits, index, offset, deleted_bytes, insertion
):
    job = encode_job(Batch(digits[:2], [1, None], ["a", "b"]), digit_manifest)
    parts = build_claimed_parts(job)
    parts[index] = parts[index][:offset] + insertion + parts[index][offset + deleted_bytes :]
    with suppress(InputError):
        rows, class_indices, _ = decode_job(*parts, digit_manifest)
        assert (rows.shape, class_indices.shape) == ((2, 784), (2,))


@given(
    arrays(np.float32, (2, 6), elements=st.floats(0, width=32)),
    st.integers(0, 6),
    st.integers(0, 6),
)
def test_result_round_trips(values, start, stop):
    labels, reasons = np.array([*"abcdéf"]), np.uint8([0, 1, 1, 0, 1, 0])
    verdicts = Verdicts(labels, *values, reasons, ("first", "second"), "version")
    encoded = ResultEncoder(verdicts).encode(start, stop, [], None, 0)
    decoded = build_verdicts(decode_result(encoded), "id")
    for field in ("label", "mse", "score", "outlier", "reason"):
        assert getattr(decoded, field).tolist() == getattr(verdicts, field)[start:stop].tolist()


def test_encode_job_rejects_an_oversized_batch(digit_manifest):
    with pytest.raises(InputError, match="too large"):
        encode_job(Batch(np.zeros((100_001, 784), np.uint8)), digit_manifest)
