"""The claim size that a worker derives from its model and device."""

import pytest

from oddsift.schema.model_input import ImageInput, Resize, TableInput
from oddsift_worker.limits import MAX_IN_FLIGHT_BYTES, get_claim_limits


def build_image_input(*shape):
    return ImageInput(shape, "dark", Resize())


def build_table_input(column_count):
    return TableInput(tuple(f"column {index}" for index in range(column_count)))


@pytest.mark.parametrize(
    ("device_type", "input_spec", "max_batch_rows", "expected_bytes"),
    [
        ("cpu", build_image_input(28, 28), 4096, 8192 * 784),
        ("cuda", build_image_input(28, 28), 66_336, 16_384 * 784),
        ("cpu", build_image_input(8, 8), 4096, 8192 * 784),
        ("cpu", build_image_input(28, 28), 512, 1024 * 784),  # wide convolutions
        ("cpu", build_image_input(64, 64, 3), 512, 1024 * 64 * 64 * 3),
        ("cpu", build_image_input(256, 256, 3), 512, MAX_IN_FLIGHT_BYTES // 2),
        ("cuda", build_image_input(64, 64, 3), 4256, MAX_IN_FLIGHT_BYTES // 2),
        ("cpu", build_table_input(3), 4096, 8192 * 784),
        ("cuda", build_table_input(3), 203_136, 16_384 * 784),
        ("cpu", build_table_input(1250), 2560, 8192 * 784),  # the minimum for tables
    ],
)
def test_claim_size_is_derived_from_the_model(
    device_type, input_spec, max_batch_rows, expected_bytes
):
    limits = get_claim_limits(device_type, thread_count=1)
    sizes = limits.compute_sizes(input_spec, max_batch_rows, row_seconds=3e-6)
    assert (sizes.claim_bytes, sizes.in_flight_bytes) == (expected_bytes, MAX_IN_FLIGHT_BYTES)


@pytest.mark.parametrize(
    ("device_type", "max_batch_rows", "row_seconds", "expected_rows"),
    [
        ("cpu", 4, 1 / 16, (8, 64, 4)),
        ("cpu", 4, 1 / 4, (4, 16, 4)),
        ("cpu", 1, 5, (1, 2, 1)),  # Each of the two threads still gets a row.
        ("cpu", 512, 1 / 16, (16, 64, 32)),  # One batch would take 32 s.
        ("cuda", 64, 1 / 512, (128, 1024, 128)),
    ],
)
def test_a_slow_models_claims_in_flight_total_and_slices_are_limited_by_time(
    device_type, max_batch_rows, row_seconds, expected_rows
):
    limits, row_bytes = get_claim_limits(device_type, thread_count=2), 200 * 200
    sizes = limits.compute_sizes(build_image_input(200, 200), max_batch_rows, row_seconds)
    actual = (sizes.claim_bytes / row_bytes, sizes.in_flight_bytes / row_bytes, sizes.slice_rows)
    assert actual == expected_rows
    assert sizes.inline_bytes <= max(row_bytes, 0.02 / row_seconds * row_bytes)
