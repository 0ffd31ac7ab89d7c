"""The result of scoring a batch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_outlier(scores: NDArray[np.floating] | float) -> NDArray[np.bool_]:
    """A score is divided by its threshold, so 1 is the boundary."""
    return np.greater(scores, 1)


@dataclass(frozen=True, eq=False)
class Verdicts:
    """Each array has one entry per image, in input order."""

    label: NDArray[Any]
    """The class that the image was scored as: the claimed label, or the router's prediction."""
    mse: NDArray[np.float32]
    """The mean squared reconstruction error, for pixels in 0..1."""
    score: NDArray[np.float32]
    """The anomaly score divided by the class's threshold. Above 1 is an outlier."""
    reason_index: NDArray[np.uint8]
    reason_names: tuple[str, ...]
    model: str
    """The version of the model that scored the batch."""
    sources: list[str] | None = None
    job_id: str | None = None

    @cached_property
    def outlier(self) -> NDArray[np.bool_]:
        return is_outlier(self.score)

    @cached_property
    def reason(self) -> NDArray[np.str_]:
        """The name of the term that determined each score."""
        return np.array(self.reason_names)[self.reason_index]

    def __len__(self) -> int:
        return len(self.score)

    def __repr__(self) -> str:
        return f"<Verdicts: {len(self)} images, {self.outlier.sum()} outliers, model {self.model}>"
