"""How large a worker's claims are, and how many it processes at once."""

from typing import NamedTuple

from oddsift.schema.model_input import InputSpec, TableInput

MAX_INLINE_CLAIM_BYTES = 64 << 10
"""Below this, waking a pool thread would add more latency than it saves."""
MAX_IN_FLIGHT_BYTES = 56 << 20
"""A worker stops claiming at this total, so that several large jobs can't exhaust its memory."""

# Enough to amortize a claim's fixed costs, and still about 25 milliseconds for MNIST images.
_MAX_CPU_CLAIM_ROWS = 8192
# One MNIST image. A smaller row is cheaper to score, so a claim may have more of them.
_MIN_ROW_BYTES = 784
DEFAULT_CLAIM_BYTES = _MAX_CPU_CLAIM_ROWS * _MIN_ROW_BYTES


# A claim's fixed costs are negligible beside this, and the jobs that it holds wait no longer.
_CLAIM_SECONDS = 1.0
# For each scoring slot. Further jobs stay in the queue, where an idle worker can claim them.
_IN_FLIGHT_SECONDS = 2.0
# While the main thread scores a claim inline, it starts no claim for the other threads.
_INLINE_CLAIM_SECONDS = 0.02
# A slice consists of whole batches, which are the most efficient, unless one exceeds the maximum.
_SLICE_SECONDS, _MAX_SLICE_SECONDS = 0.25, 2.0


class ClaimSizes(NamedTuple):
    """The limits for one model. Bytes are counted after decompression."""

    claim_bytes: int
    """A claim takes no more jobs at this size."""
    in_flight_bytes: int
    """A worker starts no more claims at this total."""
    inline_bytes: int
    slice_rows: int


class ClaimLimits(NamedTuple):
    max_claim_rows: int
    scoring_slot_count: int
    max_in_flight_claims: int
    """Claims that are being decoded, scored or committed."""

    def compute_sizes(
        self, input_spec: InputSpec, max_batch_rows: int, row_seconds: float
    ) -> ClaimSizes:
        """Each size is the smaller of a memory limit and a time limit, and at least one row."""
        row_bytes = max(input_spec.value_count, _MIN_ROW_BYTES)

        def count_rows(seconds: float) -> int:
            return max(int(seconds / row_seconds), 1)

        claim_bytes = min(2 * max_batch_rows, self.max_claim_rows) * row_bytes
        if isinstance(input_spec, TableInput):  # float64 values fill a claim 8 times as fast.
            claim_bytes = max(claim_bytes, self.max_claim_rows * _MIN_ROW_BYTES)
        claim_bytes = min(claim_bytes, MAX_IN_FLIGHT_BYTES // 2)  # Two full claims must overlap.
        in_flight_rows = self.scoring_slot_count * count_rows(_IN_FLIGHT_SECONDS)
        slice_batch_count = max(count_rows(_SLICE_SECONDS) // max_batch_rows, 1)
        return ClaimSizes(
            claim_bytes=min(claim_bytes, count_rows(_CLAIM_SECONDS) * row_bytes),
            in_flight_bytes=min(MAX_IN_FLIGHT_BYTES, in_flight_rows * row_bytes),
            inline_bytes=min(MAX_INLINE_CLAIM_BYTES, count_rows(_INLINE_CLAIM_SECONDS) * row_bytes),
            slice_rows=min(slice_batch_count * max_batch_rows, count_rows(_MAX_SLICE_SECONDS)),
        )


# A GPU has higher fixed costs per batch, and it scores faster than one thread decodes.
GPU_LIMITS = ClaimLimits(2 * _MAX_CPU_CLAIM_ROWS, scoring_slot_count=1, max_in_flight_claims=5)


def get_claim_limits(device_type: str, thread_count: int) -> ClaimLimits:
    if device_type == "cpu":
        return ClaimLimits(_MAX_CPU_CLAIM_ROWS, thread_count, max_in_flight_claims=thread_count + 1)
    return GPU_LIMITS
