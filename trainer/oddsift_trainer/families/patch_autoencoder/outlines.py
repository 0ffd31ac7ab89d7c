"""Draws the random outlines of synthetic defects. Points are complex, within the unit circle."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

_Points = NDArray[np.complex128]

# A smaller outline is drawn at twice the resolution, so that its edge is antialiased.
_MAX_OVERSAMPLED_RADIUS = 24


def draw_outline(radius: float, is_stroke: bool, rng: np.random.Generator) -> Image.Image:
    """Return a square opacity mask, with a sharp or a blurred edge."""
    side, oversampling = 2 * int(1.3 * radius + 3), 2 if radius < _MAX_OVERSAMPLED_RADIUS else 1
    points = _sample_stroke(radius, rng) if is_stroke else _sample_blob(rng)
    points = oversampling * (radius * points + (1 + 1j) * side / 2)
    vertices = [(point.real, point.imag) for point in points.tolist()]
    mask = Image.new("L", (side * oversampling,) * 2)
    if is_stroke:
        width = round(oversampling * sample_log_uniform(rng, 1, min(6, 1 + radius / 2)))
        ImageDraw.Draw(mask).line(vertices, 255, width, "curve")
    else:
        ImageDraw.Draw(mask).polygon(vertices, 255)
    mask = mask.reduce(oversampling)
    if rng.random() < 0.4:
        # A stroke is thin however long it is, and a wide blur would erase it.
        max_sigma = 1.5 if is_stroke else 0.6 + radius / 10
        return mask.filter(ImageFilter.GaussianBlur(sample_log_uniform(rng, 0.4, max_sigma)))
    return mask


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _sample_stroke(radius: float, rng: np.random.Generator) -> _Points:
    """Return a curved scratch, or a jagged crack."""
    turns = rng.normal(0, sample_log_uniform(rng, 0.05, 0.6), max(round(radius / 4), 6))
    direction = rng.uniform(0, math.tau)
    if rng.random() < 0.3:
        turns = turns[:10].cumsum()
    elif rng.random() < 0.6:
        # Grain and edges usually follow the image's axes, and a crack along them is hardest to see.
        direction = rng.integers(4) * math.pi / 2 + rng.normal(0, 0.1)
    points = np.exp(1j * (direction + turns)).cumsum()
    return np.asarray((points - points.mean()) * 2 / len(points))


def _sample_blob(rng: np.random.Generator) -> _Points:
    """Return a polygon with a few straight sides, or an irregular round shape."""
    vertex_count = rng.integers(3, 7) if rng.random() < 0.35 else 20
    angles = np.arange(vertex_count) + rng.uniform(-0.3, 0.3, vertex_count)
    angles *= math.tau / vertex_count
    harmonics = np.arange(2, 7)[:, None]
    amplitudes = rng.normal(0, rng.uniform(0.08, 0.33) / np.sqrt(harmonics))
    waves = amplitudes * np.cos(harmonics * angles + rng.uniform(0, math.tau, harmonics.shape))
    aspect = sample_log_uniform(rng, 0.25, 1)
    points = np.exp(waves.sum(0)) * (np.cos(angles) + 1j * aspect * np.sin(angles))
    return np.asarray(points / abs(points).max() * np.exp(1j * rng.uniform(0, math.tau)))
