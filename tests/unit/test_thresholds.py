import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from oddsift.artifacts.calibration_record import CalibrationRecord, CalibrationScores
from oddsift.schema.manifest import Calibration
from oddsift_trainer.calibration.thresholds import compute_thresholds, get_min_sample_count


@given(st.lists(st.integers(0, 900), min_size=1, max_size=5).filter(any), st.integers(0, 99))
def test_any_sample_gets_thresholds_that_it_exceeds_at_about_the_rate(counts, seed):
    classes = np.repeat(np.arange(len(counts)), counts)
    deviation = np.random.default_rng(seed).exponential(size=len(classes)).astype(np.float32)
    sample = CalibrationScores(deviation, classes)
    record = CalibrationRecord(sample, sample, np.empty(0, np.uint32))
    rate, pairs = compute_thresholds(record, range(len(counts)), Calibration(None, {}, False))
    assert get_min_sample_count(rate) <= len(classes)
    exceeding = (deviation > np.array([pair.routed for pair in pairs.values()])[classes]).sum()
    assert rate * len(classes) - len(counts) - 1 <= exceeding <= rate * len(classes) + len(counts)
