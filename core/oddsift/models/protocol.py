"""The interface between a model family and the runtime."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oddsift.schema.labels import ClassIndices
from oddsift.schema.manifest import Manifest
from oddsift.schema.model_input import Values
from oddsift.schema.tensors import Tensors


class ModelOutput(NamedTuple):
    class_indices: Tensor  # claimed, else routed
    routed_indices: Tensor
    terms: Tensor  # (terms, rows), unnormalized; higher is more anomalous
    mse: Tensor


class ModelDetails(NamedTuple):
    """Both are in the input's shape and units, except that the map has no channel axis."""

    anomaly_map: NDArray[np.float32]
    reconstruction: NDArray[np.floating] | None


class AnomalyModel(Protocol):
    """The runtime passes 1 to `max_batch_rows` flat rows a call, from several threads at once.

    A row's outputs must not depend on the other rows of its batch.
    """

    device: torch.device
    term_names: tuple[str, ...]
    max_batch_rows: int
    parameter_count: int
    is_per_class: bool
    """Whether each class has its own network, and so its own embedding space."""

    def preprocess_rows(self, rows: Values) -> Values:
        """Convert `rows` on the host. The runtime uploads the result as `inputs`."""

    def compute_terms(self, inputs: Tensor, claimed: Tensor) -> ModelOutput:
        """`claimed` has a class index, or UNLABELED, for each row."""

    def compute_embeddings(self, inputs: Tensor, class_indices: Tensor) -> Tensor: ...

    def explain_rows(self, rows: Values, class_indices: ClassIndices) -> ModelDetails: ...

    def export_tensors(self) -> Tensors: ...


LoadModel = Callable[[Manifest, Tensors, torch.device], AnomalyModel]
"""The inverse of `export_tensors`. It raises ModelError for an invalid manifest or tensor."""
