"""The review page's routes: the gallery, its live metrics, and the CSV export."""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any
from urllib.parse import urlencode

import msgspec
import torch
from flask import Blueprint, Response, abort, render_template, request
from msgspec import Meta, field

from oddsift.errors import ModelError, OddsiftError, RedisUnavailableError
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import fetch_manifest
from oddsift.queue.status import read_status
from oddsift.schema.manifest import Manifest
from oddsift.utils.text import escape_control_characters
from oddsift_server.review.cards import CardBuilder
from oddsift_server.review.export import generate_csv
from oddsift_server.review.outlier_index import (
    IndexSnapshot,
    OutlierIndex,
    SortOrder,
    find_cursor_index,
    sort_rows,
)
from oddsift_server.review.traffic import HISTORY_LENGTH, TrafficMonitor

_PAGE_SIZE = 48
_MAX_PACKED_ID = 2**63 - 2
# Each such request holds a server thread while a slow model runs. Health checks need the others.
_MAX_DETAIL_REQUESTS = 2
# A photo's card takes about 100 KB.
_DETAIL_CACHE_SIZE = 4 * _PAGE_SIZE

_PackedId = Annotated[int, Meta(ge=0, le=_MAX_PACKED_ID)]


class _Query(msgspec.Struct, omit_defaults=True):
    label: str | None = field(default=None, name="class")
    sort: SortOrder = "newest"
    # The cursor is the page's first outlier, not an offset, so new outliers don't shift pages.
    cursor_id: _PackedId | None = field(default=None, name="start")
    cursor_score: Annotated[float, Meta(ge=0, le=3e38)] = field(default=0, name="score")
    newest_seen_id: _PackedId = field(default=0, name="seen")  # /live counts the newer outliers.

    def format_url(self, cursor_row: Any = None, newest_seen_id: int = 0) -> str:
        query = _Query(self.label, self.sort, newest_seen_id=newest_seen_id)
        if cursor_row is not None:
            query.cursor_id, query.cursor_score, _ = cursor_row.item()
        return "?" + urlencode(msgspec.to_builtins(query))


def _parse_query() -> _Query:
    parameters = {name: value for name, value in request.args.items() if value}
    try:
        return msgspec.convert(parameters, _Query, strict=False)
    except msgspec.ValidationError as error:
        abort(400, f"The query string is malformed: {error}")


def create_review_blueprint(queue: RedisQueue) -> Blueprint:
    torch.set_num_threads(1)
    page = _ReviewPage(queue)
    blueprint = Blueprint("page", __name__, static_folder="static", template_folder="templates")
    blueprint.get("/")(page.render_gallery)
    blueprint.get("/live")(page.render_live_metrics)
    blueprint.get(f"/cards/<int(max={_MAX_PACKED_ID}):number>")(page.render_card_details)
    blueprint.get("/outliers.csv")(page.export_csv)
    blueprint.errorhandler(OddsiftError)(page.render_error)
    blueprint.add_app_template_filter(_format_polyline, "format_polyline")
    blueprint.add_app_template_filter(escape_control_characters)
    threading.Thread(target=page.warm_up_caches, name="warm-up", daemon=True).start()
    return blueprint


class _ReviewPage:
    def __init__(self, queue: RedisQueue) -> None:
        self._queue = queue
        self._traffic = TrafficMonitor(queue)
        self._index = OutlierIndex(queue)
        self._card_builder = CardBuilder(queue)
        self._fetch_manifest = lru_cache(1)(lambda version: fetch_manifest(queue, version))
        self._detail_slots = threading.Semaphore(_MAX_DETAIL_REQUESTS)
        self._render_cached_details = lru_cache(_DETAIL_CACHE_SIZE)(self._render_details)

    def warm_up_caches(self) -> None:
        with suppress(OddsiftError):  # The next request reports the error.
            newest_rows = self._index.read_snapshot().rows[-1:]
            for entry in self._index.fetch_entries(newest_rows, with_pixels=True):
                self._card_builder.explain_entries([entry])

    def render_gallery(self) -> str:
        query, context, snapshot = _parse_query(), self._read_context(), self._index.read_snapshot()
        rows, start = sort_rows(snapshot.filter_rows(query.label), query.sort), 0
        if query.cursor_id:
            start = find_cursor_index(rows, query.sort, query.cursor_id, query.cursor_score)
        if start >= len(rows):  # The requested page was trimmed, so show the last remaining one.
            start = max(len(rows) - _PAGE_SIZE, 0)
        end = min(start + _PAGE_SIZE, len(rows))
        entries = self._index.fetch_entries(rows[start:end], with_pixels=True)
        # The first page has no cursor, so that it includes new outliers.
        previous_cursor = rows[start - _PAGE_SIZE] if start > _PAGE_SIZE else None
        return render_template(
            "gallery.html",
            **context,
            query=query,
            cards=self._card_builder.build_cards([*entries]),
            page_range=range(start, end),
            match_count=len(rows),
            unreadable_count=snapshot.unreadable_count,
            class_counts=_count_class_options(snapshot, context["manifest"], query.label),
            previous_url=start and query.format_url(previous_cursor),
            next_url=end < len(rows) and query.format_url(rows[end]),
            live_query=query.format_url(newest_seen_id=int(snapshot.rows["number"].max(initial=0))),
            new_count=0,
        )

    def render_live_metrics(self) -> str:
        query, context = _parse_query(), self._read_context()
        rows = self._index.read_snapshot().filter_rows(query.label)
        new_count = int((rows["number"] > query.newest_seen_id).sum())
        return render_template("live.html", **context, query=query, new_count=new_count)

    def render_card_details(self, number: int) -> str:
        """Return the part of a card that the gallery deferred."""
        if not self._detail_slots.acquire(blocking=False):
            abort(429, retry_after=1)
        try:
            return self._render_cached_details(number)
        finally:
            self._detail_slots.release()

    def _render_details(self, number: int) -> str:
        if (entry := self._index.fetch_entry(number)) is None:
            abort(404, "The outlier is no longer in Redis.")
        (card,) = self._card_builder.explain_entries([entry])
        html = render_template("details.html", card=card)
        if card.error_message:  # Raising bypasses the cache: the model may be published again.
            abort(Response(html))
        return html

    def export_csv(self) -> Response:
        query = _parse_query()
        rows = sort_rows(self._index.read_snapshot().filter_rows(query.label), query.sort)
        return Response(
            generate_csv(self._index.fetch_entries(rows, with_pixels=False)),
            headers={"Content-Disposition": "attachment; filename=outliers.csv"},
            mimetype="text/csv",
        )

    def render_error(self, error: OddsiftError) -> tuple[str, int]:
        template = "error.html" if request.path == "/live" else "page.html"
        is_down = isinstance(error, RedisUnavailableError)
        return render_template(template, queue=self._queue.name, error=error, is_down=is_down), 503

    def _read_context(self) -> dict[str, Any]:
        """Return the template variables of the live metrics."""
        status, manifest = read_status(self._queue), None
        with suppress(ModelError):
            manifest = self._fetch_manifest(status.model) if status.model else None
        rates = self._traffic.compute_rates()
        return {"queue": status.queue, "status": status, "manifest": manifest, "rates": rates}


def _count_class_options(
    snapshot: IndexSnapshot, manifest: Manifest | None, selected_label: str | None
) -> dict[str, int]:
    """Return the outlier count of each option of the class filter."""
    labels = [*map(str, manifest.classes if manifest else ()), *filter(None, [selected_label])]
    counts = dict.fromkeys(labels, 0)
    counts |= {label: count for label, count in snapshot.count_by_label().items() if count}
    return {label: counts[label] for label in sorted(counts, key=_get_natural_sort_key)}


def _get_natural_sort_key(label: str) -> str:
    return re.sub(r"\d+", lambda match: match[0].zfill(20), label.casefold())


def _format_polyline(series: Sequence[float | None], min_y_limit: float) -> str:
    """Return SVG polyline points in a 100 x 100 box, with the latest value at the right edge."""
    y_limit = max([min_y_limit, *filter(None, series)])
    return " ".join(
        f"{100 + 100 * offset / HISTORY_LENGTH:.1f},{100 - 96 * value / y_limit:.1f}"
        for offset, value in enumerate(series, 1 - len(series))
        if value is not None
    )
