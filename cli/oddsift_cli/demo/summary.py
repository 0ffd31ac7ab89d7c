"""The demo's results: detection counts, and a contact sheet of the top-scoring images."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from rich.console import Console
from rich.table import Table
from rich.text import Text

from oddsift import defaults
from oddsift.errors import InputError
from oddsift.schema.images import Pixels
from oddsift.schema.verdicts import is_outlier
from oddsift_cli.demo.sample import NORMAL, DemoSet

Scores = NDArray[np.float32]

_COLUMN_COUNT = 10
# The contact sheet's layout, in pixels.
_TILE_SIDE, _GAP, _CAPTION_HEIGHT, _LEFT_MARGIN, _TOP_MARGIN = 84, 8, 22, 130, 44
_OUTLIER_COLOR, _NORMAL_COLOR = "#c62828", "#666666"


def show_results(output_path: Path, demo_set: DemoSet, scores: Scores, scored_count: int) -> None:
    console = Console(highlight=False)
    console.print(f"\nThe worker scored {scored_count:,} images. Counting each image once:\n")
    _print_detection_counts(console, demo_set, scores)
    if console.color_system and console.encoding.startswith("utf"):
        console.print()
        _print_top_images(console, demo_set, scores)
    _save_contact_sheet(output_path, demo_set, scores)
    console.print(f"\nThe top-scoring images are in {output_path}", markup=False, soft_wrap=True)


def _print_detection_counts(console: Console, demo_set: DemoSet, scores: Scores) -> None:
    flagged, normal = is_outlier(scores), demo_set.kinds == NORMAL
    table = Table("injected", "detected", box=None)
    for kind in np.unique(demo_set.kinds[~normal]):
        mask = demo_set.kinds == kind
        table.add_row(kind, f"{flagged[mask].sum():>2} of {mask.sum()}")
    console.print(table)
    console.print(
        f"\n[bold]Caught {flagged[~normal].sum()} of {(~normal).sum()} injected outliers[/] "
        f"({flagged[~normal].mean():.0%}).\n"
        f"[bold]False alarms: {flagged[normal].sum()} of {normal.sum():,} normal digits[/] "
        f"({flagged[normal].mean():.1%}; the model was set for {defaults.FALSE_ALARM_RATE:.0%})."
    )


def _print_top_images(console: Console, demo_set: DemoSet, scores: Scores) -> None:
    """Print the top-scoring image of each kind, for as many kinds as fit the console's width."""
    column_count = max(console.width // (demo_set.images.shape[2] // 2 + 2), 1)
    indices = [_rank_images(demo_set, scores, kind)[0] for kind in np.unique(demo_set.kinds)]
    indices = sorted(indices, key=lambda index: -scores[index])[:column_count]
    grid = Table.grid(padding=(0, 2))
    grid.add_row(*(_render_half_blocks(demo_set.images[index]) for index in indices))
    names = np.where(demo_set.kinds == NORMAL, "false alarm", demo_set.kinds)
    grid.add_row(*(f"{names[index]}\nscore {scores[index]:.1f}" for index in indices))
    console.print(grid)


def _save_contact_sheet(path: Path, demo_set: DemoSet, scores: Scores) -> None:
    kinds = sorted(np.unique(demo_set.kinds), key=lambda kind: kind == NORMAL)
    step_x, step_y = _TILE_SIDE + _GAP, _TILE_SIDE + _CAPTION_HEIGHT + _GAP
    sheet_size = (_LEFT_MARGIN + _COLUMN_COUNT * step_x, _TOP_MARGIN + len(kinds) * step_y)
    draw = ImageDraw.Draw(sheet := Image.new("RGB", sheet_size, "white"))
    title_font, caption_font = ImageFont.load_default(17), ImageFont.load_default(14)
    title = "The top-scoring images of each kind. A score above 1 is flagged (red)."
    draw.text((_GAP, 12), title, "black", title_font)
    for row, kind in enumerate(kinds):
        top = _TOP_MARGIN + row * step_y
        name = "normal digits\n(false alarms)" if kind == NORMAL else kind
        draw.text((_GAP, top + _TILE_SIDE // 2), name, "black", title_font, anchor="lm")
        for column, index in enumerate(_rank_images(demo_set, scores, kind)[:_COLUMN_COUNT]):
            left, label = _LEFT_MARGIN + column * step_x, demo_set.labels[index]
            tile = Image.fromarray(demo_set.images[index])
            sheet.paste(tile.resize((_TILE_SIDE,) * 2, Image.Resampling.NEAREST), (left, top))
            caption = f"{scores[index]:.2f}" + (f'  as "{label}"' if label >= 0 else "")
            color = _OUTLIER_COLOR if is_outlier(scores[index]) else _NORMAL_COLOR
            draw.text((left, top + _TILE_SIDE + 2), caption, color, caption_font)
    try:
        sheet.save(path, "PNG")
    except OSError as error:
        message = f"can't save {path}: {error.strerror}; choose another --picture"
        raise InputError(message) from error


def _rank_images(demo_set: DemoSet, scores: Scores, kind: str) -> NDArray[np.intp]:
    """Return the indices of the images of `kind`, by descending score."""
    indices = np.flatnonzero(demo_set.kinds == kind)
    return indices[np.argsort(-scores[indices])]


def _render_half_blocks(image: Pixels) -> Text:
    """Render `image` at half resolution, with two pixel rows per line of text."""
    rows = np.asarray(Image.fromarray(image).reduce(2)).tolist()
    style = "rgb({0},{0},{0}) on rgb({1},{1},{1})"
    lines = (
        Text.assemble(*(("▀", style.format(*levels)) for levels in zip(*row_pair, strict=True)))
        for row_pair in zip(rows[::2], rows[1::2], strict=True)
    )
    return Text("\n").join(lines)
