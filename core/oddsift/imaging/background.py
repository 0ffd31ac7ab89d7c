"""Separates a scan's foreground from its background, at any gray level, shading and margin."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray

GrayImage = NDArray[np.uint8]
Foreground = NDArray[np.float32]

_SAMPLES_PER_SIDE = 24
# The variation, in gray levels, that noise causes and that shading causes.
_NOISE_TOLERANCE, _SHADING_TOLERANCE = 16, 48
_MIN_BACKGROUND_FRACTION = 0.65
_MIN_PAPER_SIDE, _MIN_PAPER_FRACTION = 16, 0.05
# A mid-gray background leaves a small range. Stretching it fully would make noise foreground.
_MIN_CONTRAST_RANGE = 128


def extract_foreground(page: GrayImage) -> tuple[Foreground, float]:
    """Return the foreground and the noise level. 1 is the most contrast the background allows."""
    page = _crop_edge_strips(_crop_to_paper(page))
    border_level = _compute_median(_get_border(page))
    background, noise = _fit_background(page, border_level)
    foreground: Foreground = np.subtract(page, background, dtype=np.float32)
    is_dark = -foreground.min() > foreground.max()
    contrast_range = max(border_level if is_dark else 255 - border_level, _MIN_CONTRAST_RANGE)
    foreground *= (-1 if is_dark else 1) / contrast_range
    return foreground, noise / contrast_range


def has_dark_foreground(page: GrayImage) -> bool:
    """Return True only if most of `page`, and more of its border, is above its midrange."""
    if 2 * np.count_nonzero(page) < page.size:
        return False
    midrange = (int(page.min()) + int(page.max())) / 2
    is_light = _compute_median(page) > midrange
    return is_light and bool((_get_border(page) > midrange).mean() > _MIN_BACKGROUND_FRACTION)


def _crop_to_paper(page: GrayImage) -> GrayImage:
    """Remove a margin of another gray level, such as a scanner's lid or padding."""
    margin_level, sample = _compute_median(_get_border(page)), _sample_grid(page)
    non_margin = sample[abs(sample.astype(np.int16) - margin_level) > _NOISE_TOLERANCE]
    if non_margin.size < _MIN_PAPER_FRACTION * sample.size:
        return page
    is_paper = _is_closer(page, paper_level := _compute_median(non_margin), margin_level)
    insets = []
    for counts in (np.count_nonzero(is_paper, 1), np.count_nonzero(is_paper, 0)):
        is_inside = counts > 0.2 * counts.max()
        insets += [int(is_inside.argmax()), int(is_inside[::-1].argmax())]
    paper = _crop_sides(page, [inset and inset + _estimate_edge_width(page) for inset in insets])

    # A bold 1 is a filled rectangle too, but a narrow one.
    if min(paper.shape) < _MIN_PAPER_SIDE or paper.shape[1] < len(paper) / 3:
        return page
    # So is the bar of a 7, but the rest of the 7 lies outside it.
    if np.count_nonzero(_crop_sides(is_paper, insets)) < 0.85 * np.count_nonzero(is_paper):
        return page
    deviations = abs(_sample_grid(paper).astype(np.int16) - paper_level)
    if (deviations < _SHADING_TOLERANCE).mean() < _MIN_BACKGROUND_FRACTION:
        return page
    for inner, outer, inset in zip(_get_views(paper), _get_views(page), insets, strict=True):
        is_filled = _is_closer(inner[0], paper_level, margin_level).mean() > 0.8
        if not is_filled or (inset and not _is_step_edge(outer, inset, inner[0])):
            return page
    return paper


def _crop_edge_strips(page: GrayImage) -> GrayImage:
    """Remove dark strips at a scan's edges, which on an empty page would be classified as a 1."""
    paper_level, insets = _compute_median(_sample_grid(page)), []
    for view in _get_views(page):
        width, half = 0, len(view) // 2
        if abs((edge_level := _compute_median(view[0])) - paper_level) > _NOISE_TOLERANCE and half:
            width = int((_is_closer(view[:half], paper_level, edge_level).mean(1) > 0.1).argmax())
        inset = width + _estimate_edge_width(page)
        # Unlike a strip, a stroke (the top of a tightly cropped 7) connects to more foreground.
        is_strip = (
            width
            and inset < half
            and _is_closer(view[inset], edge_level, paper_level).mean() < 0.03
        )
        insets.append(inset if is_strip and _is_step_edge(view, width, view[inset]) else 0)
    return _crop_sides(page, insets)


def _is_closer(pixels: GrayImage, level: int, other_level: int) -> NDArray[np.bool_]:
    midpoint = (level + other_level) // 2
    return pixels > midpoint if level > other_level else pixels <= midpoint


def _is_step_edge(page: GrayImage, row_index: int, inner_row: GrayImage) -> bool:
    """Return whether the gray level changes abruptly at `row_index`, unlike in shading."""
    outer_row = page[max(row_index - _estimate_edge_width(page), 0)]
    return abs(_compute_median(outer_row) - _compute_median(inner_row)) > _NOISE_TOLERANCE


def _estimate_edge_width(page: GrayImage) -> int:
    """Return the pixels that an edge affects, through blur and JPEG block artifacts."""
    return min(2 + min(page.shape) // 30, 10)


def _fit_background(page: GrayImage, level: int) -> tuple[NDArray[np.floating] | int, float]:
    """Return a quadratic surface fitted to the background pixels, and their noise level."""
    values = _sample_grid(page).ravel().astype(np.float64)
    if 2 * np.count_nonzero(values == level) > len(values):
        return level, 0
    y_basis, x_basis = (polynomial.polyvander(np.linspace(-1, 1, side), 2) for side in page.shape)
    basis = np.kron(y_basis[_sample_indices(len(y_basis))], x_basis[_sample_indices(len(x_basis))])
    is_background = abs(values - level) < _SHADING_TOLERANCE
    for _ in range(3):
        weights = np.linalg.lstsq(basis[is_background], values[is_background])[0]
        residuals = abs(values - basis @ weights)
        noise = 1.5 * float(np.median(residuals[is_background])) if is_background.any() else 0
        is_background = residuals <= 3 * noise + 1
    surface = (y_basis @ weights.reshape(3, 3)).astype(np.float32) @ x_basis.T.astype(np.float32)
    return surface, noise


def _get_views(page: GrayImage) -> list[GrayImage]:
    """Return the views of `page` whose first row is its top, bottom, left and right edge."""
    return [page, page[::-1], page.T, page.T[::-1]]


def _crop_sides(page: NDArray[Any], insets: Sequence[int]) -> NDArray[Any]:
    top, bottom, left, right = insets
    return page[top : max(len(page) - bottom, 0), left : max(page.shape[1] - right, 0)]


def _get_border(page: GrayImage) -> GrayImage:
    return np.concatenate([view[0] for view in _get_views(page)])


def _sample_grid(page: GrayImage) -> GrayImage:
    return page[_sample_indices(len(page))[:, None], _sample_indices(page.shape[1])]


def _sample_indices(length: int) -> NDArray[np.intp]:
    return np.arange(_SAMPLES_PER_SIDE) * (length - 1) // (_SAMPLES_PER_SIDE - 1)


def _compute_median(values: NDArray[np.integer]) -> int:
    return int(np.partition(values, values.size // 2, axis=None)[values.size // 2])
