"""Normalizes callers' labels, and encodes them as a model's class indices."""

import re
import reprlib
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oddsift.errors import InputError
from oddsift.utils.text import escape_surrogates

Label = int | str
Labels = ArrayLike | Sequence[Label | None] | None
ClassIndices = NDArray[np.intp]

UNLABELED = -1
"""The label that stands for None in an integer array, and None's class index."""

_FLOAT_NOTATION = re.compile(r"-?\d{1,15}[.,]0*|-?\d([.,]\d*)?[eE]\+0\d")


def normalize_labels(labels: Labels) -> list[Any] | None:
    """Return one entry per image, from a list, an array, a column or a single label."""
    if labels is None:
        return None
    if isinstance(labels, np.ndarray) and labels.dtype.kind == "S":
        labels = np.strings.decode(labels, errors="backslashreplace")
    array = np.asanyarray(labels, dtype=object)
    if array.shape[1:] not in ((), (1,)):
        raise InputError(f"labels must be one per image, not an array of shape {array.shape}")
    entries: list[Any] = array.ravel().tolist()
    return entries


def parse_label(text: str) -> str | None:
    """Strip whitespace and an integer's `.0` or `e+00`, and compose macOS's NFD accents."""
    text = unicodedata.normalize("NFC", escape_surrogates(text.strip()))
    if _FLOAT_NOTATION.fullmatch(text) and (value := float(text.replace(",", "."))).is_integer():
        text = str(int(value))
    return None if text in ("", str(UNLABELED)) else text


def check_entry_count(noun: str, entries: Sequence[object] | None, image_count: int) -> None:
    if entries is not None and len(entries) != image_count:
        raise InputError(
            f"wrong {noun} count: {len(entries)} {noun}s for {image_count} images; "
            "give one per image"
        )


class LabelEncoder:
    def __init__(self, labels: Sequence[Label]) -> None:
        self.labels = np.array(labels)
        self._index_by_label: dict[object, int] = {None: UNLABELED, UNLABELED: UNLABELED}
        for index, label in enumerate(labels):
            # Text formats lose the difference between 7 and "7".
            self._index_by_label[label] = self._index_by_label[str(label)] = index
            if isinstance(label, str) and label.isdecimal():
                self._index_by_label.setdefault(int(label), index)
        self._labels_by_key: dict[str | None, list[Label]] = defaultdict(list)
        for label in labels:
            self._labels_by_key[parse_label(str(label).casefold())].append(label)

    def resolve_label(self, text: str | None) -> Label | None:
        """Return the class that `text` names, ignoring case unless classes differ only by it."""
        if text is None or text in self._index_by_label:
            return text
        matches = self._labels_by_key.get(parse_label(text.casefold()), [])
        if len(matches) != 1:
            raise InputError(f"unknown label {reprlib.repr(text)}: {self}")
        return matches[0]

    def __str__(self) -> str:
        known = ", ".join(map(str, self.labels[:20])) + ", ..." * (len(self.labels) > 20)
        return f"the model's classes are {known}"

    def encode_labels(self, labels: list[Any] | None, image_count: int) -> ClassIndices:
        check_entry_count("label", labels, image_count)
        if labels is None:
            return np.full(image_count, UNLABELED, np.intp)
        try:
            return np.array([self._index_by_label[label] for label in labels], np.intp)
        except TypeError as error:
            raise InputError(f"labels must be integers, strings or None: {error}") from error
        except KeyError as error:
            raise InputError(
                f"unknown label {reprlib.repr(error.args[0])} for image "
                f"{labels.index(error.args[0])}: {self}; None or -1 means unlabeled"
            ) from None
