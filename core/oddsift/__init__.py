"""Streaming anomaly detection for images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oddsift.errors import (
    InputError,
    JobFailedError,
    ModelError,
    OddsiftError,
    OverloadedError,
    RedisUnavailableError,
    ResultTimeoutError,
    SetupError,
    UnknownJobError,
)

if TYPE_CHECKING:
    from oddsift.client import Client
    from oddsift.queue.outliers import Outlier
    from oddsift.runtime.detector import Detector
    from oddsift.schema.batch import Batch
    from oddsift.schema.explanation import Explanation
    from oddsift.schema.verdicts import Verdicts

__all__ = [
    "Batch",
    "Client",
    "Detector",
    "Explanation",
    "InputError",
    "JobFailedError",
    "ModelError",
    "OddsiftError",
    "Outlier",
    "OverloadedError",
    "RedisUnavailableError",
    "ResultTimeoutError",
    "SetupError",
    "UnknownJobError",
    "Verdicts",
]

# Imported on first use, so that a producer never loads torch and a scorer never loads Redis.
_MODULE_BY_NAME = {
    "Batch": "oddsift.schema.batch",
    "Client": "oddsift.client",
    "Detector": "oddsift.runtime.detector",
    "Explanation": "oddsift.schema.explanation",
    "Outlier": "oddsift.queue.outliers",
    "Verdicts": "oddsift.schema.verdicts",
}

if not TYPE_CHECKING:  # Type checkers would otherwise accept any misspelled name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'oddsift' has no attribute {name!r}")
        return getattr(import_module(_MODULE_BY_NAME[name]), name)
