"""Groups images that show the same item, such as the frames of a burst or several exposures.

Images are compared by their amplitude spectra, which a shift or a gain barely changes. Among
independent images, the logarithm of the distance to the k-th neighbor is about linear in log(k).
Two images are linked if each is far closer to the other than that line predicts, or than to the
next neighbor. So neither similar parts nor a slow drift are linked, however small the distances.
"""

import logging
import math

import numpy as np
from numpy.typing import NDArray

from oddsift.schema.labels import ClassIndices
from oddsift.schema.model_input import ImageInput, InputSpec, Values
from oddsift_trainer.data.rows import Indices, Rows, iterate_blocks

log = logging.getLogger(__name__)

Spectra = NDArray[np.float32]

# A smaller image has too few frequencies to identify an item.
_MIN_PIXELS = 100
_THUMBNAIL_SIDE = 32
_BLOCK_BYTES = 1 << 18  # The intermediate arrays fit in cache.
# In cycles per thumbnail. Higher frequencies have more sensor noise and JPEG artifacts.
_MAX_FREQUENCY = 9
# The expected number of links from an image that has no near-duplicate.
_CHANCE_LINK_COUNT = 0.05
# Each rank detects groups up to that size. The first applies to a class of any size.
_REFERENCE_RANKS = (12, 48)
# The ratio of consecutive squared neighbor distances that separates a group from the other rows.
_GAP_RATIO = 6
# Fewer large clusters than this are more likely product variants than repeated items.
_MIN_LARGE_GROUP_COUNT = 25
_MIN_CLASS_ROWS = 8
_MAX_GROUP_FRACTION = 1 / 3
# All pairs are compared within a block. A larger set gets smaller blocks, for a linear run time.
_PAIR_BUDGET, _BLOCK_ROW_RANGE = 1 << 24, (320, 4096)
# Squared distances between unit vectors are not accurate below this in float32.
_MIN_DISTANCE = 1e-5


def compute_spectra(rows: Rows, input_spec: InputSpec) -> Spectra:
    """Return (rows, frequencies). A table or a tiny image has no frequencies."""
    is_image = isinstance(input_spec, ImageInput)
    if not (is_image and len(rows) and math.prod(input_spec.shape[:2]) >= _MIN_PIXELS):
        return np.empty((len(rows), 0), np.float32)
    blocks = (input_spec.normalize_polarity(rows[b]) for b in iterate_blocks(rows, _BLOCK_BYTES))
    return np.concatenate([_compute_amplitudes(block, input_spec.shape) for block in blocks])


def find_groups(spectra: Spectra, classes: ClassIndices) -> Indices:
    """Return each row's group ID: the lowest index among its near-duplicates of the same class."""
    groups = np.arange(len(classes))
    if not spectra.size:
        return groups
    block_rows = int(np.clip(_PAIR_BUDGET // len(classes), *_BLOCK_ROW_RANGE))
    has_oversized = False
    for class_index in np.flatnonzero(np.bincount(classes) >= _MIN_CLASS_ROWS):
        indices = np.flatnonzero(classes == class_index)
        class_groups, is_oversized = _group_class(spectra[indices], block_rows)
        groups[indices], has_oversized = indices[class_groups], has_oversized or is_oversized
    if has_oversized:
        log.warning(
            "many images form a few large clusters of near-duplicates, which count as independent "
            "images. If each cluster shows one item, expect more false alarms than stated: add "
            "images of other items."
        )
    return groups


def _compute_amplitudes(rows: Values, shape: tuple[int, ...]) -> Spectra:
    import torch  # Here, so that `train` reports invalid input without this delay.

    images = torch.from_numpy(rows.astype(np.float32)).view(len(rows), *shape[:2], -1)
    height, width = (min(side, _THUMBNAIL_SIDE) for side in shape[:2])
    images = images.permute(0, 3, 1, 2)
    if (height, width) != shape[:2]:
        images = torch.nn.functional.adaptive_avg_pool2d(images, (height, width))
    images = images.sum(1)
    images -= images.mean((1, 2), keepdim=True)
    # The window keeps content that a shift moves across the border from changing the spectrum.
    window = np.sqrt(np.outer(np.hanning(height + 2)[1:-1], np.hanning(width + 2)[1:-1]))
    spectra = torch.fft.rfft2(images.mul_(torch.from_numpy(window).float())).numpy()
    cycles = np.hypot(np.fft.fftfreq(height, 1 / height)[:, None], np.arange(width // 2 + 1))
    return _normalize_rows(np.abs(spectra[:, cycles <= _MAX_FREQUENCY]))


def _normalize_rows(vectors: Spectra) -> Spectra:
    normalized: Spectra = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    return normalized


def _group_class(spectra: Spectra, block_rows: int) -> tuple[Indices, bool]:
    """Return the group IDs, and whether some groups were too large to keep together."""
    # Whitening and centering remove what all the images share, such as a fixed background.
    vectors = np.sqrt(_normalize_rows(spectra / spectra.mean(0).clip(min=1e-6)))
    vectors = _normalize_rows(vectors - vectors.mean(0))
    indices = np.arange(row_count := len(vectors))
    blocks = _partition_rows(vectors, indices, block_rows)
    if len(blocks) > 1:  # An item's frames are usually consecutive, which rejoins a divided group.
        blocks += np.array_split(indices, math.ceil(row_count / block_rows))
    max_size = max(row_count // _MIN_LARGE_GROUP_COUNT, _REFERENCE_RANKS[0])
    results = [(block, *_find_links(vectors[block], max_size)) for block in blocks]
    links = np.hstack([block[block_links] for block, block_links, _ in results])
    is_clustered = 2 * sum(count for *_, count in results) > sum(map(len, blocks))
    groups = _connect_links(links, row_count)
    max_chain_size = min(max(_MAX_GROUP_FRACTION * row_count, max_size), row_count - 1)
    is_chained = np.bincount(groups)[groups] > max_chain_size
    return np.where(is_chained, indices, groups), is_clustered or bool(is_chained.any())


def _connect_links(links: Indices, row_count: int) -> Indices:
    """Return the lowest index in each row's connected component."""
    groups = np.arange(row_count)
    while ((roots := groups[links])[0] != roots[1]).any():
        np.minimum.at(groups, roots.max(0), roots.min(0))
        while (groups != groups[groups]).any():
            groups = groups[groups]
    return groups


def _partition_rows(vectors: Spectra, indices: Indices, block_rows: int) -> list[Indices]:
    """Bisect along the direction of most variance, which is the least likely to divide a group."""
    if len(indices) <= block_rows:
        return [indices]
    sample = vectors[indices[:: len(indices) // _BLOCK_ROW_RANGE[0]]]
    sample -= sample.mean(0)
    direction = sample[:1]
    for _ in range(8):  # Power iteration.
        direction = _normalize_rows(direction @ sample.T @ sample)
    halves = np.array_split(indices[np.argsort(vectors[indices] @ direction[0], stable=True)], 2)
    return [block for half in halves for block in _partition_rows(vectors, half, block_rows)]


def _find_links(vectors: Spectra, max_size: int) -> tuple[Indices, int]:
    """Return (2, links) row indices, and how many rows are in tight clusters above `max_size`."""
    distances = vectors @ (-2 * vectors.T)
    distances += 2
    # Column k has the k-th neighbor, because column 0 has the row itself.
    nearest, row_count = np.sort(distances).clip(min=_MIN_DISTANCE), len(vectors)
    neighbors = nearest[:, 1 : max_size + 1]
    is_gap = neighbors[:, 1:] > _GAP_RATIO * neighbors[:, :-1]
    limits = (neighbors[:, :-1] * is_gap).max(1) * math.sqrt(_GAP_RATIO)
    for rank in (min(rank, row_count // 2 + 1) for rank in _REFERENCE_RANKS if rank <= max_size):
        outer_rank = min(3 * rank, row_count - 1)
        inner, outer = nearest[:, rank], nearest[:, outer_rank]
        exponent = math.log(rank / _CHANCE_LINK_COUNT) / math.log(outer_rank / rank)
        limits = np.maximum(limits, inner * (inner / outer) ** exponent)
    (indices,) = np.nonzero(nearest[:, 1] < limits)
    is_close = distances[np.ix_(indices, indices)] < limits[indices]
    links = indices[np.array(np.nonzero(np.triu(is_close & is_close.T, 1)))]
    # A tight cluster of over half of the rows is just the usual appearance of the class.
    far = nearest[:, max_size : row_count // 2 + 1]
    return links, int((far[:, 1:] > _GAP_RATIO * far[:, :-1]).any(1).sum())
