import pytest
import torch

from oddsift import Detector, SetupError
from oddsift.runtime.devices import select_device
from support import STORED_MODELS


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"),
    [(True, True, "cuda:0"), (False, True, "mps"), (False, False, "cpu")],
)
def test_auto_prefers_cuda_then_mps(monkeypatch, cuda, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert str(select_device("auto")) == expected


@pytest.mark.parametrize(("name", "cause"), [("cuda:99", "not available"), ("gpu", "unknown")])
def test_an_absent_device_is_an_error(name, cause):
    with pytest.raises(SetupError, match=cause):
        Detector.load(STORED_MODELS / "table", device=name)
