"""Runs the `oddsift` command with a GPU's claim limits, and a stub scorer that flags 1% of rows.

The verdicts are synthetic, so this measures only the maximum throughput of the queue.
"""

from unittest.mock import patch

import numpy as np

from oddsift.runtime.scoring import RawScores, Scorer
from oddsift.schema.model_input import ImageInput, Resize
from oddsift_cli.main import main
from oddsift_worker import limits, worker

MNIST_INPUT = ImageInput((28, 28), "dark", Resize())


def compute_stub_scores(_scorer, rows, _claimed):
    indices = np.arange(len(rows))
    deviation = np.where(indices % 100 == 99, np.float32(99), np.float32(1))
    return RawScores(indices % 10, deviation, deviation, np.zeros(len(rows), np.uint8))


gpu_sizes = limits.GPU_LIMITS.compute_sizes(MNIST_INPUT, max_batch_rows=65_536, row_seconds=1e-7)
# Unlike an assignment, `patch.object` raises if the attribute no longer exists.
with (
    patch.object(Scorer, "compute_scores", compute_stub_scores),
    patch.object(worker, "get_claim_limits", lambda *_: limits.GPU_LIMITS),
    patch.object(limits.ClaimLimits, "compute_sizes", lambda *_: gpu_sizes),
):
    main()
