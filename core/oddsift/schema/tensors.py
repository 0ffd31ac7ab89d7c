"""A model's named tensors, and the validation of their values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from oddsift.errors import ModelError

Tensors = dict[str, NDArray[Any]]


def pop_tensor(
    tensors: Tensors, name: str, shape: tuple[int, ...], is_scale: bool = False
) -> NDArray[Any]:
    """Remove and return the tensor `name`, which must have `shape`."""
    if name not in tensors or tensors[name].shape != shape:
        raise ModelError(
            f"the weights don't fit the manifest: expected a tensor {name!r} of shape {shape}"
        )
    if is_scale:
        check_tensor(name, tensors[name], tensors[name] > 0, "a value > 0")
    return tensors.pop(name)


def check_tensor(
    name: str, tensor: NDArray[Any], is_valid: NDArray[np.bool_], expected: str
) -> None:
    if not is_valid.all():
        index = tuple(map(int, np.unravel_index(is_valid.argmin(), tensor.shape)))
        raise ModelError(
            f"tensor {name!r} has {tensor[index]} at index {index}; expected {expected}"
        )
