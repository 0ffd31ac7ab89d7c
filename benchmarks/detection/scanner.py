"""Simulates scanned image files of handwritten digits."""

import io

import numpy as np
from PIL import Image

SCANNERS = {
    "dark on white, 28 pixels": {"digit_size": 28, "max_padding": 0},
    "dark on white, 16 pixels": {"digit_size": 16, "max_padding": 0},
    "light on dark, large": {"background": 20, "foreground": 230, "noise": 4},
    "gray page, low-quality JPEG": {
        "background": 190,
        "foreground": 40,
        "noise": 10,
        "jpeg_quality": 40,
    },
    "pencil": {"background": 225, "foreground": 100, "noise": 4, "jpeg_quality": 80},
    "uneven lighting": {"background": 230, "foreground": 30, "noise": 4, "shading": 0.4},
    "white margin": {
        "background": 200,
        "foreground": 30,
        "noise": 3,
        "jpeg_quality": 80,
        "margin": 255,
    },
    "black margin": {
        "background": 230,
        "foreground": 30,
        "noise": 3,
        "jpeg_quality": 80,
        "margin": 10,
    },
}


def simulate_scans(
    images,
    digit_size=150,
    max_padding=60,
    background=255,
    foreground=0,
    noise=0,
    jpeg_quality=None,
    shading=0,
    margin=None,
):
    """Return each image as an encoded file: a JPEG if `jpeg_quality` is set, otherwise a BMP.

    An image is resized to `digit_size` pixels, and padded by up to `max_padding` on each side.
    `background`, `foreground` and `margin` are gray levels.
    `noise` is a standard deviation in gray levels.
    `shading` is the fraction of brightness lost at the right edge.
    """
    rng, encoded_images = np.random.default_rng(0), []
    for image in images:
        resized = Image.fromarray(image).resize((digit_size, digit_size), Image.Resampling.BICUBIC)
        opacity = np.pad(np.asarray(resized) / 255, rng.integers(0, max_padding + 1, (2, 2)))
        page = background + (foreground - background) * opacity
        page *= 1 - shading * np.linspace(0, 1, page.shape[1]) ** 2
        if margin is not None:
            page = np.pad(page, rng.integers(5, digit_size, (2, 2)), constant_values=margin)
        scan = Image.fromarray(rng.normal(page, noise).round().clip(0, 255).astype(np.uint8))
        save_options = (
            {"format": "JPEG", "quality": jpeg_quality} if jpeg_quality else {"format": "BMP"}
        )
        scan.save(file := io.BytesIO(), **save_options)
        encoded_images.append(file.getvalue())
    return encoded_images
