"""Selects a torch device, and copies arrays to it."""

import re
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from oddsift.errors import SetupError


def select_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA if available, else MPS, else the CPU. A named device must exist."""
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    available = [f"cuda:{index}" for index in range(gpu_count)]
    available += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    name = name.lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise SetupError(f"unknown device {name!r}: use auto, cpu, mps, cuda or cuda:N")
    selected = {"auto": available[0], "cuda": "cuda:0"}.get(name, name)
    if selected not in available:
        raise SetupError(
            f"device {name} is not available: torch {torch.__version__} "
            f"finds {', '.join(available)}"
        )
    return torch.device(selected)


def upload_array(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Keep the dtype, because uint8 is a quarter of the bytes to transfer."""
    tensor = torch.from_numpy(np.require(array, requirements=("C_CONTIGUOUS", "WRITEABLE")))
    if device.type == "cuda":
        # torch reuses a pinned buffer only after its copy has completed.
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
