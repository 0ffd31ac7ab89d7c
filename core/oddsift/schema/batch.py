"""The input of one job."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oddsift.schema.labels import Labels
from oddsift.schema.model_input import InputSpec

Images = ArrayLike | Mapping[str, ArrayLike] | Sequence[Mapping[str, float]]
"""An array of images or, for a model of measurements, a table."""

Sources = Iterable[str | PathLike[str]] | str | PathLike[str] | None


@dataclass(frozen=True, eq=False)
class Batch:
    """The images of one job."""

    images: Images
    labels: Labels = None
    """The class claimed for each image. With None or -1, the router predicts the class."""
    sources: Sources = None
    """One string per image, such as a file name. It is returned with the verdict."""
    job_id: str | None = None
    """An id chosen by the caller, which makes resubmitting the batch idempotent."""
    made_for: InputSpec | None = None
    """The `manifest.input` that `images` were prepared for. A model with another rejects them.

    The array that `prepare` returns carries this itself, as do its slices.
    """

    @property
    def prepared_for(self) -> InputSpec | None:
        images = self.images
        return self.made_for or (images.made_for if isinstance(images, PreparedImages) else None)


class PreparedImages(np.ndarray[Any, np.dtype[np.uint8]]):
    """An array that records the input specification that its images were prepared for."""

    made_for: InputSpec | None

    def __array_finalize__(self, source: object) -> None:
        self.made_for = getattr(source, "made_for", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Return the results of arithmetic and reductions as plain arrays or scalars."""
        return array[()] if return_scalar else array
