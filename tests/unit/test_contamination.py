import numpy as np
import pytest

from oddsift.artifacts.calibration_record import CalibrationScores
from oddsift_trainer.calibration.contamination import find_contamination


@pytest.mark.parametrize("tail", ["normal", "exponential", "gumbel"])
def test_only_a_cluster_beyond_the_tail_is_contamination(tail):
    deviation = getattr(np.random.default_rng(0), tail)(size=10_000).astype(np.float32)
    classes = np.arange(len(deviation)) % 3
    deviation[:5] += 40
    assert not find_contamination(CalibrationScores(deviation, classes), 0.001).any()
    deviation[5:200] += 40
    mask = find_contamination(CalibrationScores(deviation, classes), 0.001)
    assert mask[:200].all()
    assert mask[200:].mean() < 0.002
    classes[:200] = 3  # A class of their own, for which that is normal.
    assert not find_contamination(CalibrationScores(deviation, classes), 0.001).any()
