"""Scores don't depend on the torch settings of the calling program."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from oddsift import Detector
from oddsift_trainer.train import train_model
from support import assert_same_verdicts, generate_parts, use_reduced_precision


@pytest.fixture(params=["default", "conv", "table"])
def case(request, sample, digits):
    if request.param == "table":
        return request.getfixturevalue("table_model"), generate_parts(300, seed=1)[0]
    if request.param == "default":
        return request.getfixturevalue("model"), digits[:300] / 255
    return train_model(sample["train_images"][:500], preset="conv", epochs=1), digits[:300]


def test_autocast_and_fast_kernels_change_no_score(case):
    model, inputs = case
    expected = Detector(model, "cpu").explain(inputs)
    with use_reduced_precision("cpu"):
        detector = Detector(model, "cpu")
        assert_same_verdicts(detector.score(inputs), expected.verdicts)
        np.testing.assert_array_equal(detector.explain(inputs).error, expected.error)


def test_the_default_dtype_changes_no_score(case):
    model, inputs = case
    expected = Detector(model, "cpu").score(inputs)
    torch.set_default_dtype(torch.float64)
    try:
        assert_same_verdicts(Detector(model, "cpu").score(inputs), expected)
    finally:
        torch.set_default_dtype(torch.float32)


def test_threads_that_score_together_restore_the_settings(detector, digits):
    images = digits[:200] / 255
    expected = detector.score(images)
    with use_reduced_precision("cpu"), ThreadPoolExecutor(4) as pool:
        for verdicts in pool.map(detector.score, [images] * 40):
            assert_same_verdicts(verdicts, expected)


@pytest.mark.parametrize(
    "statement",
    [
        "pass",
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
        "torch.set_float32_matmul_precision('high')",
    ],
)
def test_cuda_settings_of_either_api_are_overridden_and_restored(statement):
    """The settings exist without a GPU. They can't be reset, so each case has its own process."""
    program = f"""
import torch
from oddsift.models.components.precision import use_full_precision
{statement}
cuda, settings = torch.device("cuda"), (torch.backends.cuda.matmul, torch.backends.cudnn.conv)
before = [setting.fp32_precision for setting in settings]
with use_full_precision(cuda), use_full_precision(cuda, "conv"):
    assert "tf32" not in [setting.fp32_precision for setting in settings]
assert [setting.fp32_precision for setting in settings] == before
if "fp32_precision" not in {statement!r}:
    assert torch.backends.cudnn.allow_tf32
"""
    subprocess.run([sys.executable, "-c", program], check=True)
