"""The result of `Detector.explain`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsift.schema.verdicts import Verdicts


@dataclass(frozen=True, eq=False)
class Explanation:
    """Each array has one entry per image, in input order."""

    verdicts: Verdicts
    """The result of `Detector.score`."""
    reconstruction: NDArray[np.floating] | None
    """In 0..1 and the input's polarity, or in a table's units. None if the family has none."""
    error: NDArray[np.float32]
    """The anomaly map: each pixel's squared error averaged over channels, or each column's."""
    terms: dict[str, NDArray[np.float32]]
    """The score that each term alone would give. The maximum is the image's score."""
    best_label: NDArray[Any]
    """The router's prediction. If it differs from `verdicts.label`, the label may be wrong."""

    def __len__(self) -> int:
        return len(self.verdicts)

    def __repr__(self) -> str:
        return f"<Explanation of {self.verdicts!r}>"
