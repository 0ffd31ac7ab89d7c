"""Runs a model over any number of rows, in chunks that fit its device."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from oddsift.models.components.precision import use_full_precision
from oddsift.models.protocol import AnomalyModel
from oddsift.schema.labels import ClassIndices
from oddsift.schema.model_input import Values
from oddsift.utils.allocator import trim_heap

T = TypeVar("T")

# Small results between large freed activations fragment the heap, which then grows without bound.
_CHUNKS_PER_TRIM = 32


@torch.inference_mode()
def map_chunks(
    model: AnomalyModel,
    function: Callable[[Values, ClassIndices], T],
    rows: Values,
    class_indices: ClassIndices,
) -> list[T]:
    """With no rows, `function` gets one blank row, which gives the results' dtypes and shapes."""
    if not len(rows):
        rows, class_indices = np.zeros((1, rows.shape[1]), np.uint8), np.zeros(1, np.intp)
    results, start, chunk_rows = [], 0, min(model.max_batch_rows, len(rows))
    while start < len(rows):
        chunk = slice(start, start + chunk_rows)
        try:
            with use_full_precision(model.device):
                results.append(function(rows[chunk], class_indices[chunk]))
        except torch.OutOfMemoryError:
            if chunk_rows == 1:
                raise
            chunk_rows //= 2  # Other processes may be using most of the GPU's memory.
        else:
            start += chunk_rows
            if len(results) % _CHUNKS_PER_TRIM == 0:
                trim_heap()
    return results


def download_results(
    chunks: Sequence[Sequence[torch.Tensor]], row_count: int
) -> list[NDArray[Any]]:
    """Concatenate each field on the host. Doing this last lets a GPU overlap upload and compute."""
    fields = map(torch.cat, zip(*chunks, strict=True)) if chunks[1:] else chunks[0]
    return [field.numpy(force=True)[:row_count] for field in fields]
