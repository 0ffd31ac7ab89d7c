"""Every kind of stored model keeps its version and its outputs. See fixtures/make_models.py."""

import gc
import weakref

import numpy as np
import pytest

from oddsift import Detector
from oddsift.artifacts.model_directory import read_model, write_model
from oddsift_trainer.calibration.calibrate import calibrate_model
from support import ROOT

MODEL_DIRECTORIES = sorted((ROOT / "tests" / "fixtures").glob("format-*/models/*"))
pytestmark = pytest.mark.parametrize(
    "directory", MODEL_DIRECTORIES, ids=lambda path: f"{path.parent.parent.name}-{path.name}"
)


def test_a_stored_model_keeps_its_version_and_outputs(directory):
    expected, detector = np.load(directory / "expected.npz"), Detector.load(directory, "cpu")
    assert detector.version == expected["version"]
    assert detector.manifest.input.fingerprint == expected["fingerprint"]

    explanation = detector.explain(expected["values"], expected["labels"])
    verdicts = detector.score(expected["values"], expected["labels"])
    np.testing.assert_array_equal(verdicts.label, expected["label"])
    np.testing.assert_array_equal(verdicts.reason, expected["reason"])
    np.testing.assert_array_equal(explanation.best_label, expected["best_label"])
    terms = {f"term.{name}": scores for name, scores in explanation.terms.items()}
    assert [*terms] == [name for name in expected if name.startswith("term.")]
    outputs = terms | {
        "mse": verdicts.mse,
        "score": verdicts.score,
        "error": explanation.error,
    }
    if "reconstruction" in expected:
        outputs["reconstruction"] = explanation.reconstruction
    for name, actual in outputs.items():  # The tolerance is for another processor's rounding.
        np.testing.assert_allclose(actual, expected[name], 1e-3, 1e-5, err_msg=name, strict=True)
    if "picture" in expected:
        prepared = detector.prepare(expected["picture"].tobytes())
        np.testing.assert_array_equal(prepared, expected["prepared"])


def test_a_stored_model_is_rewritten_byte_for_byte(directory, tmp_path):
    write_model(calibrate_model(read_model(directory)), tmp_path)
    written = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    stored = {path.name: path.read_bytes() for path in directory.iterdir() if path.suffix != ".npz"}
    assert written == stored


def test_a_detector_is_freed_without_the_cycle_collector(directory):
    gc.disable()
    try:
        detector = Detector.load(directory, "cpu")
        detector.warm_up()
        references = [weakref.ref(detector._scorer), weakref.ref(detector._scorer.model.networks)]
        del detector
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
