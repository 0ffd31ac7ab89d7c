"""Renders the report's examples: overlays for the page, and contact sheets for PNG files."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from oddsift.schema.verdicts import is_outlier
from oddsift.visualization.overlays import draw_overlay
from oddsift.visualization.thumbnails import create_thumbnail, is_photo
from oddsift_trainer.report.charts import OUTLIER_COLOR, truncate_name
from oddsift_trainer.report.example_selector import EXAMPLES_PER_CLASS
from oddsift_trainer.report.report_data import ClassExtremes, Example

_TILE_PIXELS, _MARGIN_PIXELS, _CAPTION_PIXELS, _PIXELS_PER_INCH = 56, 24, 13, 100
_PHOTO_ZOOM = 3
_MISLABELED_PER_ROW = 8


class _Cell(NamedTuple):
    image: Image.Image
    caption: str = ""
    is_flagged: bool = False


def draw_example_overlay(example: Example, max_side: int) -> Image.Image:
    assert example.error is not None
    return draw_overlay(example.original, example.error, example.reconstruction, max_side)


def draw_extremes(extremes: Sequence[ClassExtremes]) -> Figure:
    rows: list[tuple[str, Sequence[_Cell | None]]] = []
    for label, best, worst in extremes:
        gap = [None] * (EXAMPLES_PER_CLASS + 1 - len(best))
        rows.append(
            (truncate_name(label), [*map(_build_cell, best), *gap, *map(_build_cell, worst)])
        )
    return _draw_sheet("The best and the worst of each class, with their scores", rows)


def draw_reconstructions(random: Sequence[Example], worst: Sequence[Example]) -> Figure:
    rows: list[tuple[str, Sequence[_Cell | None]]] = []
    zoom = _PHOTO_ZOOM if is_photo(random[0].original.shape) else 1
    tile_side = zoom * _TILE_PIXELS
    for name, examples in (("at random", random), ("highest scores", worst)):
        outputs = (example.reconstruction for example in examples)
        rows += [
            (name, [_build_cell(example, 2 * tile_side) for example in examples]),
            (
                "reconstruction",
                [_Cell(create_thumbnail(x, 2 * tile_side)) for x in outputs if x is not None],
            ),
            ("anomaly map", [_Cell(draw_example_overlay(x, 2 * tile_side)) for x in examples]),
        ]
    return _draw_sheet("Images and their anomaly maps", [row for row in rows if row[1]], zoom)


def draw_mislabeled(examples: Sequence[Example]) -> Figure:
    cells = [
        _Cell(
            create_thumbnail(example.original),
            f"{truncate_name(example.label, 7)} → {truncate_name(example.routed_label, 7)}",
        )
        for example in examples
    ]
    starts = range(0, len(cells), _MISLABELED_PER_ROW)
    rows = [("", cells[start : start + _MISLABELED_PER_ROW]) for start in starts]
    return _draw_sheet("Suspected wrong labels, and the predicted class", rows)


def _build_cell(example: Example, max_side: int = 2 * _TILE_PIXELS) -> _Cell:
    caption = f"{example.score:.2f}"
    thumbnail = create_thumbnail(example.original, max_side)
    return _Cell(thumbnail, caption, bool(is_outlier(example.score)))


def _draw_sheet(
    title: str, rows: Sequence[tuple[str, Sequence[_Cell | None]]], zoom: int = 1
) -> Figure:
    """Paste the cells into one image, since a thousand axes would take matplotlib a minute."""
    column_count, tile_side = max(len(cells) for _, cells in rows), zoom * _TILE_PIXELS
    cell_side = tile_side + _MARGIN_PIXELS
    canvas = Image.new("RGB", (column_count * cell_side, len(rows) * cell_side), "white")
    width_inches, height_inches = np.divide(canvas.size, _PIXELS_PER_INCH)
    figure = Figure((max(1.3 + width_inches, 5), 0.4 + height_inches))
    axes = figure.add_subplot(title=title, frame_on=False, xticks=[])
    for row, (_, cells) in enumerate(rows):
        for column, cell in enumerate(cells):
            if cell:
                scale = tile_side / max(cell.image.size)
                width, height = (max(round(side * scale), 1) for side in cell.image.size)
                x, y = column * cell_side + cell_side // 2, row * cell_side + tile_side
                tile = cell.image.resize((width, height), Image.Resampling.BOX)
                canvas.paste(tile, (x - width // 2, y - height))
                color = OUTLIER_COLOR if cell.is_flagged else "black"
                axes.text(x, y + _CAPTION_PIXELS, cell.caption, ha="center", size=7, color=color)
    axes.imshow(canvas)
    axes.set_yticks(np.arange(len(rows)) * cell_side + tile_side / 2, [row[0] for row in rows])
    axes.tick_params(length=0)
    return figure
