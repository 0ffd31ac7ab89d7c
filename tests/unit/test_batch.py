import numpy as np

from oddsift import Batch, Detector
from support import STORED_MODELS, encode_image


def test_prepared_images_carry_their_input_spec_and_computed_arrays_do_not():
    detector = Detector.load(STORED_MODELS / "one_class", "cpu")
    prepared = detector.prepare([encode_image(np.full((9, 9), 7, np.uint8))] * 3)
    for view in (prepared, prepared[1:], prepared[0], prepared.reshape(3, -1), prepared[[0, 2]]):
        assert Batch(view).prepared_for == detector.manifest.input
    for result in (prepared / 255, prepared.sum(0), prepared > 3):
        assert type(result) is np.ndarray
        assert Batch(result).prepared_for is None
    assert (type(prepared.max()), type(prepared.mean())) == (np.uint8, np.float64)
    prepared[0] += 1
    assert prepared.max() == 8
