"""Builds each outlier's gallery card, with the model version that flagged it."""

import math
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from oddsift.errors import InputError, ModelError
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import fetch_model
from oddsift.runtime.cost import measure_row_seconds
from oddsift.runtime.detector import Detector
from oddsift.schema.model_input import TableInput, Values
from oddsift.visualization.overlays import draw_overlay
from oddsift.visualization.thumbnails import create_thumbnail, encode_data_uri, is_photo
from oddsift_server.review.outlier_index import OutlierEntry

_MODEL_CACHE_SIZE = 8
# A slower model would delay a page of cards by over half a second.
_MAX_INLINE_ROW_SECONDS = 0.005
_MIN_OVERLAY_SIDE, _MAX_PHOTO_SIDE = 96, 1024
# A preview is replaced once the card's anomaly map has loaded.
_MAX_PREVIEW_SIDE = 320
_MAX_COLUMN_COUNT = 4
_MAX_SIGNIFICANT_DIGITS = 12


class Column(NamedTuple):
    name: str
    error: float  # in the column's standard deviations
    value: str
    reconstruction: str | None = None


class Card(NamedTuple):
    entry: OutlierEntry
    images: dict[str, str]  # data URIs by caption
    columns: Sequence[Column] = ()  # for a table row, those with the largest errors
    error_message: str = ""
    is_deferred: bool = False
    """Whether the page must request the anomaly map separately."""

    @property
    def is_photo(self) -> bool:
        return is_photo(self.entry.record.shape)


class _LoadedModel(NamedTuple):
    detector: Detector
    row_seconds: float


class CardBuilder:
    def __init__(self, queue: RedisQueue) -> None:
        @lru_cache(_MODEL_CACHE_SIZE)
        def load_model(version: str) -> _LoadedModel:
            detector = Detector(fetch_model(queue, version), "cpu")  # The GPU is for the workers.
            return _LoadedModel(detector, measure_row_seconds(detector))

        self._load_cached_model = load_model
        self._lock = threading.Lock()

    def build_cards(self, entries: Sequence[OutlierEntry]) -> list[Card]:
        """Return promptly with any model, by deferring the anomaly maps that are slow to draw."""
        groups = defaultdict(list)
        cards: dict[str, Card] = {}
        for entry in entries:
            groups[entry.record.model, entry.record.dtype].append(entry)
        for group in groups.values():
            if self._should_defer(group[0]):
                cards |= {entry.id: _build_preview_card(entry, is_deferred=True) for entry in group}
            else:
                cards |= {card.entry.id: card for card in self.explain_entries(group)}
        return [cards[entry.id] for entry in entries]

    def explain_entries(self, entries: Sequence[OutlierEntry]) -> list[Card]:
        """`entries` must have one model version and one dtype."""
        try:
            detector = self._load_model(entries[0].record.model).detector
            inputs = np.stack([entry.record.decode_image(entry.pixels) for entry in entries])
            explanation = detector.explain(inputs, [entry.record.label for entry in entries])
        except (ModelError, InputError, ValueError) as error:
            return [_build_preview_card(entry, f"No anomaly map: {error}") for entry in entries]
        input_spec, reconstructions = detector.manifest.input, explanation.reconstruction
        cards = []
        for index, entry in enumerate(entries):
            reconstruction = None if reconstructions is None else reconstructions[index]
            arrays = (inputs[index], reconstruction, explanation.error[index])
            if isinstance(input_spec, TableInput):
                cards.append(Card(entry, {}, _select_top_columns(input_spec, *arrays)))
            else:
                cards.append(Card(entry, _render_images(*arrays)))
        return cards

    def _should_defer(self, entry: OutlierEntry) -> bool:
        record = entry.record
        if len(record.shape) > 1 and not is_photo(record.shape):
            with suppress(ModelError):  # The card then shows the error.
                return self._load_model(record.model).row_seconds > _MAX_INLINE_ROW_SECONDS
        return is_photo(record.shape)

    def _load_model(self, version: str) -> _LoadedModel:
        with self._lock:  # Otherwise concurrent requests would each load the model.
            return self._load_cached_model(version)


def _build_preview_card(
    entry: OutlierEntry, error_message: str = "", is_deferred: bool = False
) -> Card:
    images = {}
    with suppress(ValueError, TypeError):
        if (image := entry.record.decode_image(entry.pixels)).ndim > 1:
            images["image"] = encode_data_uri(create_thumbnail(image, _MAX_PREVIEW_SIDE))
    return Card(entry, images, error_message=error_message, is_deferred=is_deferred)


def _render_images(image: Values, reconstruction: Values | None, error: Values) -> dict[str, str]:
    thumbnails = {"image": create_thumbnail(image, _MAX_PHOTO_SIDE)}
    if reconstruction is not None:
        thumbnails["reconstruction"] = create_thumbnail(reconstruction, _MAX_PHOTO_SIDE)
    max_side = max(*thumbnails["image"].size, _MIN_OVERLAY_SIDE)
    thumbnails["anomaly map"] = draw_overlay(image, error, reconstruction, max_side)
    return {caption: encode_data_uri(thumbnail) for caption, thumbnail in thumbnails.items()}


def _select_top_columns(
    input_spec: TableInput, row: Values, reconstruction: Values | None, error: Values
) -> list[Column]:
    columns = []
    for index in np.argsort(-error, kind="stable")[:_MAX_COLUMN_COUNT]:
        values = [row[index]] if reconstruction is None else [row[index], reconstruction[index]]
        name = input_spec.columns[index]
        columns.append(Column(name, math.sqrt(error[index]), *_format_values(values)))
    return columns


def _format_values(values: list[float]) -> list[str]:
    """Format a pair with enough digits to show its difference, and a single value in full."""
    digit_count = _MAX_SIGNIFICANT_DIGITS
    if len(values) == 2:
        ratio = abs(values[0]) / (abs(values[0] - values[1]) or math.inf)
        digit_count = min(math.ceil(math.log10(max(ratio, 1))) + 4, digit_count)
    return [f"{value:.{digit_count}g}" for value in values]
