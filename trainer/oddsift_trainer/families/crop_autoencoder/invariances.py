"""Infers from the training images whether polarity and color carry information."""

import torch
from torch import Tensor
from torch.nn import functional

from oddsift.models.crop_autoencoder.encoder import (
    compute_chroma,
    compute_luminance,
    remove_shading,
)

_MIN_INVERTED_FRACTION = 0.05
_DUPLICATE_CORRELATION = 0.98
_MIN_CORRELATION = 0.4
"""Images whose luminance is only noise, such as red on an equally bright gray, stay below this."""
_MIN_CHROMA_DEVIATION = 0.04
_MAX_EXPLAINED_CHROMA_VARIANCE = 0.15
_CHROMA_GRID_SIZE = 5


def estimate_polarity(images: Tensor) -> Tensor:
    """Return 1 for each image with a bright foreground, and -1 for each with a dark one.

    The foreground is the minority of the central pixels, so it skews their distribution.
    """
    height, width = images.shape[1:3]
    detail = remove_shading(compute_luminance(images)[..., 0])[
        :, height // 8 : height - height // 8
    ]
    detail = detail[:, :, width // 8 : width - width // 8]
    return torch.where(detail.pow(3).mean((1, 2)) < 0, -1.0, 1.0)


def has_mixed_polarity(images: Tensor, classes: Tensor) -> bool:
    """Return whether images of one class occur in both polarities.

    Both tests must agree: the skew's sign is random for an image with no minority of foreground,
    and the best correlation's sign is random for a texture.
    """
    is_same_class = (classes[:, None] == classes).float()
    polarity = estimate_polarity(images)
    is_minority = polarity * (is_same_class @ polarity) <= 0
    detail = functional.normalize(remove_shading(compute_luminance(images)[..., 0]).flatten(1))
    correlations = (detail @ detail.T) * is_same_class
    # An image doesn't count as a match of itself, or of its near duplicates.
    correlations = correlations.masked_fill(correlations > _DUPLICATE_CORRELATION, 0)
    has_inverse = -correlations.amin(1) > (0.8 * correlations.amax(1)).clamp(min=_MIN_CORRELATION)
    return bool((is_minority & has_inverse).float().mean() > _MIN_INVERTED_FRACTION)


def has_arbitrary_color(images: Tensor, classes: Tensor) -> bool:
    """Return whether color varies widely within classes, and nowhere separates them."""
    chroma = compute_chroma(images).movedim(3, 1)
    mean = chroma.mean((2, 3))
    if _compute_within_class_variance(mean, classes).sum().sqrt() < _MIN_CHROMA_DEVIATION:
        return False
    # The mean is subtracted, since a varying background would hide a foreground's color.
    layout = functional.interpolate(chroma, _CHROMA_GRID_SIZE, mode="bilinear", antialias=True)
    values = torch.cat([mean, (layout - mean[..., None, None]).flatten(1)], 1)
    unexplained = (_compute_within_class_variance(values, classes) + 1e-6) / (values.var(0) + 1e-6)
    return bool(1 - unexplained.min() < _MAX_EXPLAINED_CHROMA_VARIANCE)


def _compute_within_class_variance(values: Tensor, classes: Tensor) -> Tensor:
    """Return the unbiased estimate for each column of `values`."""
    weights = functional.normalize((classes[:, None] == classes).float(), p=1)
    degrees_of_freedom = (len(values) - weights.trace()).clamp(min=1)
    return (values - weights @ values).square().sum(0) / degrees_of_freedom
