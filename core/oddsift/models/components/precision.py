"""Forces float32 arithmetic, whatever the calling program has configured for its own models.

Thresholds were calibrated in float32. Autocast, TF32 and bfloat16 kernels would shift the scores.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Literal

import torch

_BACKENDS: Any = torch.backends  # The stubs lack the attributes for single operations.
_SETTINGS = {
    ("cuda", "matmul"): _BACKENDS.cuda.matmul,
    ("cuda", "conv"): _BACKENDS.cudnn.conv,
    ("cpu", "matmul"): _BACKENDS.mkldnn.matmul,
    ("cpu", "conv"): _BACKENDS.mkldnn.conv,
}

# The settings are process-wide, so only the last thread to exit the context restores them.
_lock = threading.Lock()
_active_count = 0
_replaced_precisions: list[tuple[Any, str]] = []


@contextmanager
def use_full_precision(
    device: torch.device, operation: Literal["matmul", "conv"] = "matmul"
) -> Iterator[None]:
    """`conv` is separate because cuDNN defaults to TF32, so every CUDA call would change it."""
    global _active_count
    setting = _SETTINGS.get((device.type, operation))
    with _lock:
        _active_count += 1
        # Only `fp32_precision`: reading `allow_tf32` raises once a program has set the former.
        if setting is not None and (precision := setting.fp32_precision) not in ("ieee", "none"):
            _replaced_precisions.append((setting, precision))
            setting.fp32_precision = "ieee"
    is_autocast = torch.is_autocast_enabled(device.type)
    try:
        with torch.autocast(device.type, enabled=False) if is_autocast else nullcontext():
            yield
    finally:
        with _lock:
            _active_count -= 1
            while _replaced_precisions and not _active_count:
                _restore_precision(*_replaced_precisions.pop(0))


def _restore_precision(setting: Any, precision: str) -> None:
    """If `precision` was inherited from a broader setting, restore the inheritance."""
    setting.fp32_precision = "none"
    if setting.fp32_precision != precision:
        setting.fp32_precision = precision
