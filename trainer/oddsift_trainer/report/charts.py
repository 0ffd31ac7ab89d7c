"""The report's charts. Each must be legible with one class or a hundred."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.decomposition import PCA

from oddsift.schema.labels import Label
from oddsift.schema.verdicts import is_outlier
from oddsift.utils.text import escape_control_characters
from oddsift_trainer.engine.loss_curves import LossCurves
from oddsift_trainer.evaluation.results import RecallMetrics, RouterMetrics
from oddsift_trainer.report.report_data import ValuesByClass

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a93a0",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # A $ in a class name is literal.
    "svg.fonttype": "none",  # The browser has fonts for more scripts than matplotlib does.
    "svg.hashsalt": "oddsift",
}
NORMAL_COLOR, OUTLIER_COLOR = "#3b6ea5", "#c62f3e"
MAX_LEGEND_CLASSES = _MAX_ANNOTATED_CLASSES = 20
MAX_DIMENSIONS = 8

_WIDTH_INCHES = 11
_COMPONENT_COUNT = 5
_MAX_SCORE = 2.0


def truncate_name(name: Label, max_length: int = 18) -> str:
    """Elide the middle, since long names and paths often differ only at the end."""
    text = escape_control_characters(str(name))
    half = (max_length - 1) // 2
    return text if len(text) <= max_length else f"{text[:half]}…{text[-half:]}"


def plot_losses(curves: LossCurves) -> Figure:
    columns = min(len(curves), 3)
    rows = math.ceil(len(curves) / columns)
    figure = Figure((_WIDTH_INCHES * max(columns, 2) / 3, 2.7 * rows))
    for index, (stage, points) in enumerate(curves.items()):
        axes = figure.add_subplot(rows, columns, index + 1, title=stage, xlabel="epoch")
        epochs, training, validation = zip(*points, strict=True)
        axes.plot(epochs, training, ".-", color=NORMAL_COLOR, label=f"training, {training[-1]:.3g}")
        label = f"validation, {validation[-1]:.3g}"
        axes.plot(epochs, validation, ".-", color="#e08214", label=label)
        axes.set(xlim=(0, None), ylabel="loss")
        axes.legend()
    return figure


def plot_scores(scores: ValuesByClass, classes: Sequence[Label]) -> Figure:
    """Plot a histogram per class, and a tick per outlier, since their bins are too low to see."""
    columns = min(math.ceil(len(classes) / 20), 3)
    per_column = math.ceil(len(classes) / columns)
    row_height = 0.42 if columns == 1 else 0.26
    figure = Figure((_WIDTH_INCHES, 0.7 + max(per_column * row_height, 1.6)))
    edges = np.linspace(0, _MAX_SCORE, 61 if len(scores.values) > 100 * len(classes) else 31)
    for column, axes in enumerate(
        figure.subplots(1, columns, squeeze=False, gridspec_kw={"wspace": 0.1})[0]
    ):
        indices = range(column * per_column, min((column + 1) * per_column, len(classes)))
        notes = []
        for row, index in enumerate(indices):
            values = scores.values[scores.classes == index].clip(max=_MAX_SCORE - 0.01)
            counts, _ = np.histogram(values, edges)
            heights = row - 0.85 * counts / max(counts.max(), 1)
            middle = len(counts) // 2
            axes.stairs(
                heights[:middle], edges[: middle + 1], baseline=row, fill=True, color=NORMAL_COLOR
            )
            axes.stairs(
                heights[middle:], edges[middle:], baseline=row, fill=True, color=OUTLIER_COLOR
            )
            axes.vlines(
                np.unique(values[is_outlier(values)].round(2)),
                row,
                row - 0.3,
                OUTLIER_COLOR,
                linewidth=0.8,
            )
            axes.axhline(row, color="#dde1e6", linewidth=0.6, zorder=0)
            notes.append(
                f"{is_outlier(values).mean():.1%} of {len(values):,}" if len(values) else "none"
            )
        positions = np.arange(len(indices)) - 0.35
        axes.axvline(1, color="black", linestyle="--", linewidth=1)
        axes.set(xlim=(0, _MAX_SCORE), ylim=(per_column - 0.9, -1), xlabel="score")
        axes.set_xticks([0, 0.5, 1, 1.5, 2], ["0", "", "1: the threshold", "", "2+"])
        axes.set_yticks(positions, [truncate_name(classes[index]) for index in indices])
        right = axes.secondary_yaxis("right")
        right.set_ticks(positions, notes)
        for side in (axes, right):
            side.tick_params(axis="y", length=0)
        right.spines["right"].set_visible(False)
    return figure


def plot_embeddings(embeddings: ValuesByClass, classes: Sequence[Label]) -> Figure:
    values, name = embeddings.values, "dimension"
    if values.shape[1] > MAX_DIMENSIONS:
        axis_count = min(_COMPONENT_COUNT, len(values))
        has_variance = len(values) > 1 and np.ptp(values, 0).any()
        values = (
            PCA(axis_count, random_state=0).fit_transform(values)
            if has_variance
            else values[:, :axis_count]
        )
        name = "component"
    values = values.astype(np.float64)  # Nearly equal float32 values can't be split into bins.
    axis_count, palette = values.shape[1], _get_palette(len(classes))
    side = min(3 + 1.1 * axis_count, _WIDTH_INCHES - 1)
    figure = Figure((side, side))
    figure.set_layout_engine("none")  # Laying out so many axes would take seconds.
    margins: Any = {"left": 0.4 / side, "bottom": 0.4 / side, "right": 0.99, "top": 0.99}
    grid = figure.add_gridspec(axis_count, axis_count, wspace=0.08, hspace=0.08, **margins)
    for row in range(axis_count):
        for column in range(row + 1):
            axes = figure.add_subplot(grid[row, column], xticks=[], yticks=[])
            if row == column:
                present = np.unique(embeddings.classes)
                class_values = [values[embeddings.classes == index, row] for index in present]
                axes.hist(
                    class_values, 30, stacked=True, color=palette[present], histtype="stepfilled"
                )
            else:
                x, y, size = values[:, column], values[:, row], 5 if len(values) > 400 else 14
                axes.scatter(
                    x, y, size, palette[embeddings.classes], lw=0, alpha=0.7, rasterized=True
                )
            axes.set_xlabel(f"{name} {column + 1}" * (row == axis_count - 1))
            axes.set_ylabel(f"{name} {row + 1}" * (column == 0 < row))
    if 1 < len(classes) <= MAX_LEGEND_CLASSES:
        markers = [Line2D([], [], marker="o", linestyle="", color=color) for color in palette]
        # The space keeps matplotlib from hiding a name that starts with _.
        names = [f" {truncate_name(label)}" for label in classes]
        figure.legend(
            markers, names, loc="upper right", ncols=1 + (len(classes) > 10), title="class"
        )
    return figure


def plot_confusion(router: RouterMetrics, classes: Sequence[Label]) -> Figure:
    counts = np.array(router.confusion)
    fractions = counts / counts.sum(1, keepdims=True).clip(min=1)
    side = min(3.2 + 0.3 * len(classes), 9.5)
    figure = Figure((side + 1, side))
    axes = figure.add_subplot(xlabel="predicted class", ylabel="label")
    # The square root keeps a few errors visible beside the diagonal.
    image = axes.imshow(fractions, "Blues", PowerNorm(0.5, 0, 1), interpolation="none")
    step = math.ceil(len(classes) / 100)
    names = [truncate_name(label) for label in classes[::step]]
    size = 9 if len(classes) <= 40 else 5.5
    rotation = 0 if max(map(len, names)) <= 3 and len(classes) <= 30 else 90
    axes.set_xticks(range(0, len(classes), step), names, rotation=rotation, fontsize=size)
    axes.set_yticks(range(0, len(classes), step), names, fontsize=size)
    if len(classes) > _MAX_ANNOTATED_CLASSES:
        figure.colorbar(
            image, shrink=0.5, format=PercentFormatter(1), label="of the label's images"
        )
        return figure
    for row, column in zip(*counts.nonzero(), strict=True):
        color = "white" if fractions[row, column] > 0.35 else "black"
        axes.text(
            column, row, str(counts[row, column]), ha="center", va="center", color=color, size=8
        )
    return figure


def plot_roc(
    curves: dict[str, tuple[Any, Any]], recalls: Sequence[RecallMetrics], target_rate: float
) -> Figure:
    """Plot the full curves, and their detail near `target_rate`."""
    figure = Figure((_WIDTH_INCHES, 3.8 + 0.2 * len(curves)))
    full_axes, zoom_axes = figure.subplots(1, 2)
    palette, lines, names = _get_palette(len(curves)), [], []
    for (name, (fpr, tpr)), recall, color in zip(curves.items(), recalls, palette, strict=False):
        lines += full_axes.plot(fpr, tpr, color=color, clip_on=False)
        zoom_axes.plot(fpr, tpr, color=color)
        names.append(
            f" {truncate_name(name, 60)}: AUROC {recall.auroc:.3f}, {recall.recall:.1%} recall"
        )
    full_axes.plot([0, 1], [0, 1], ":", color="#8a93a0")
    zoom_axes.axvline(target_rate, color="black", linestyle="--", linewidth=1)
    titles = ("all false positive rates", f"near the target of {100 * target_rate:g}%")
    for axes, title, max_rate in zip(
        (full_axes, zoom_axes), titles, (1, min(5 * target_rate, 1)), strict=True
    ):
        axes.set(title=title, xlabel="false positive rate", ylabel="recall")
        axes.set(xlim=(0, max_rate), ylim=(0, 1.01))
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(lines, names, loc="outside lower center")
    return figure


def _get_palette(color_count: int) -> Any:
    if color_count <= MAX_LEGEND_CLASSES:
        return colormaps["tab10" if color_count <= 10 else "tab20"](np.arange(color_count))
    return colormaps["turbo"](np.linspace(0, 1, color_count))
