"""Writes the report: one self-contained HTML file, and optionally its figures as PNG files."""

import base64
import io
import math
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from oddsift.errors import InputError
from oddsift.schema.batch import Batch
from oddsift.schema.model_input import TableInput
from oddsift.schema.stored_model import StoredModel
from oddsift.schema.verdicts import is_outlier
from oddsift.visualization.thumbnails import (
    MAX_SMALL_SIDE,
    create_thumbnail,
    encode_data_uri,
    is_photo,
)
from oddsift_trainer.report import charts, contact_sheets
from oddsift_trainer.report.contact_sheets import draw_example_overlay
from oddsift_trainer.report.report_data import ReportData, collect_report_data

_MAX_COLUMNS = 8
_MAX_CONFUSIONS = 10
_PNG_DPI = 150
_MAX_TILE_SIDE, _MAX_STRIP_SIDE = 160, 768


def write_report(
    model: StoredModel,
    path: Path,
    normal: Iterable[Batch] | None = None,
    outliers: Mapping[str, Iterable[Batch]] | None = None,
    figure_directory: Path | None = None,
    device: str = "auto",
) -> None:
    """If `normal` is None, the report shows only what `model` has stored."""
    data = collect_report_data(model, normal, outliers or {}, device)
    with mpl.rc_context(charts.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figures = _plot_charts(data)
        html = _render_page(data, {name: _encode_svg(figure) for name, figure in figures.items()})
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(html.strip(), "utf-8", "backslashreplace")
            if figure_directory:
                figure_directory.mkdir(parents=True, exist_ok=True)
                for name, figure in (figures | _draw_sheets(data)).items():
                    figure.savefig(
                        figure_directory / f"{name}.png", dpi=_PNG_DPI, bbox_inches="tight"
                    )
        except OSError as error:
            raise InputError(f"can't write {error.filename or path}: {error.strerror}") from error


def _plot_charts(data: ReportData) -> dict[str, Figure]:
    manifest, evaluation = data.manifest, data.evaluation
    figures = {"scores": charts.plot_scores(data.scores, manifest.classes)}
    if data.curves:
        figures["losses"] = charts.plot_losses(data.curves)
    if data.embeddings:
        figures["codes"] = charts.plot_embeddings(data.embeddings, manifest.classes)
    if evaluation and evaluation.router:
        figures["confusion"] = charts.plot_confusion(evaluation.router, manifest.classes)
    if evaluation and data.roc:
        figures["roc"] = charts.plot_roc(data.roc, evaluation.outliers, manifest.false_alarm_rate)
    return figures


def _draw_sheets(data: ReportData) -> dict[str, Figure]:
    if isinstance(data.manifest.input, TableInput) or not data.row_count:
        return {}
    figures = {
        "best-and-worst": contact_sheets.draw_extremes(data.extremes),
        "reconstructions": contact_sheets.draw_reconstructions(
            data.random_examples, data.worst_examples
        ),
    }
    if data.mislabeled:
        figures["wrong-labels"] = contact_sheets.draw_mislabeled(data.mislabeled)
    return figures


def _render_page(data: ReportData, chart_uris: dict[str, str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    shape = data.manifest.input.shape
    strip_side = min(max(*shape, MAX_SMALL_SIDE), _MAX_STRIP_SIDE)
    environment.tests["outlier"] = lambda score: bool(is_outlier(score))
    environment.filters |= {
        "tile": lambda pixels: encode_data_uri(create_thumbnail(pixels, _MAX_TILE_SIDE)),
        "strip_image": lambda pixels: encode_data_uri(create_thumbnail(pixels, strip_side)),
        "overlay": lambda example: encode_data_uri(draw_example_overlay(example, strip_side)),
        "measurement": partial(_format_measurement, data.column_scales),
        "percent": lambda fraction: f"{fraction:.1%}",
        "thousands": lambda number: f"{number:,}",
        "truncate_name": charts.truncate_name,
    }
    return environment.get_template("page.html").render(
        data=data,
        manifest=data.manifest,
        charts=chart_uris,
        limits=charts,
        has_photos=is_photo(shape),
        flag_rate=float(is_outlier(data.scores.values).mean()),
        columns=_select_columns(data),
        confusions=_select_confusions(data),
    )


def _format_measurement(scales: list[float], value: float, column: int, digits: int) -> str:
    """Show `digits` significant digits below the column's scale, however large `value` is."""
    ratio = abs(value) / scales[column] if scales[column] else 1e12
    return f"{value:.{min(digits + math.ceil(math.log10(max(ratio, 1))), 12)}g}"


def _select_columns(data: ReportData) -> list[tuple[int, str]]:
    """Return the table columns in which the worst rows have the largest errors."""
    spec = data.manifest.input
    if not isinstance(spec, TableInput):
        return []
    errors = np.array([example.error for example in data.worst_examples], np.float32)
    errors = errors.reshape(-1, spec.value_count)
    indices = np.argsort(-errors.max(0, initial=0), kind="stable")[:_MAX_COLUMNS]
    return [(index, spec.columns[index]) for index in sorted(indices.tolist())]


def _select_confusions(data: ReportData) -> list[tuple[Any, Any, int]]:
    if not (data.evaluation and data.evaluation.router):
        return []
    counts, classes = np.array(data.evaluation.router.confusion), data.manifest.classes
    np.fill_diagonal(counts, 0)
    order = np.argsort(-counts, axis=None, kind="stable")[:_MAX_CONFUSIONS]
    cells = zip(*np.unravel_index(order, counts.shape), strict=True)
    return [(classes[a], classes[b], int(counts[a, b])) for a, b in cells if counts[a, b]]


def _encode_svg(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="svg", dpi=_PNG_DPI, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
