"""The pixel terms. Each is one number per image, on a log scale.

Plain MSE misses blank and faint images, since little foreground means little error. So the error is
divided by what predicts it, and the amount and strength of foreground are terms too.
The term axis comes first, because torch concatenates long rows far faster than short ones.
"""

import torch
from torch import Tensor

from oddsift.models.components.layers import scale_to_unit_range

# These keep the logarithms finite for a perfect reconstruction, or an image with no foreground.
# Stored thresholds depend on them: changing one needs a new term name.
_FOREGROUND_EPSILON = 1e-3
_ENERGY_EPSILON = 1e-4
_TERM_EPSILON = 1e-12


def compute_error_sums(
    pixels: Tensor, reconstructions: Tensor, min_uncertainty: Tensor, scratch: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the (rows, values) squared errors, and (4, rows) sums over each image.

    It overwrites `scratch` and `reconstructions`, since newly allocated memory is not in cache.
    """
    p, scratch = reconstructions, scratch[: len(pixels)]
    images = scale_to_unit_range(pixels, out=scratch)
    foreground, energy = images.sum(1), torch.linalg.vector_norm(images, dim=1).square_()
    residual = torch.sub(images, p, out=scratch)
    error = residual.mul_(residual)
    uncertainty = p.addcmul_(p, p, value=-1).add_(min_uncertainty)  # p(1 - p)
    weighted_error = torch.div(error, uncertainty, out=uncertainty)
    return error, torch.stack([error.sum(1), weighted_error.sum(1), foreground, energy])


def compute_pixel_terms(sums: Tensor, value_count: int) -> Tensor:
    """Return (PIXEL_TERMS, rows), from the sums of `compute_error_sums`."""
    error, weighted_error, foreground, energy = (sums / value_count).unbind()
    foreground, energy = foreground + _FOREGROUND_EPSILON, energy + _ENERGY_EPSILON
    # The energy is quadratic like the error, so fading an image doesn't shrink their ratio.
    ratios = [error, error / energy, weighted_error, 1 / foreground, foreground / energy]
    return torch.stack(ratios).add_(_TERM_EPSILON).log_()
