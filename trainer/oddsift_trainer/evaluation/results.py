"""The metrics of an evaluation. The field names are the keys of `oddsift evaluate --json`."""

from msgspec import Struct

from oddsift.schema.labels import Label


class FlagCounts(Struct):
    images: int
    flagged: int
    rate: float | None
    """None if there are no images."""


class FalseAlarms(Struct):
    label: Label | None
    """None for all classes together."""
    asked: float
    labelled: FlagCounts
    """Scored as the claimed class."""
    unlabelled: FlagCounts
    """Scored and counted as the router's predicted class."""


class RecallMetrics(Struct):
    source: str | None
    """None for all outliers together."""
    images: int
    flagged: int
    recall: float
    auroc: float


class RouterMetrics(Struct):
    accuracy: float
    precision: float
    """Like recall and F1, the macro average over the classes that occur or are predicted."""
    recall: float
    f1: float
    confusion: list[list[int]]
    """A row for each claimed class and a column for each predicted class, in the model's order."""
    absent: list[Label]
    never_predicted: list[Label]


class VerdictChanges(Struct):
    label: Label | None
    images: int
    newly_flagged: int
    """Flagged by this model, and not by the baseline."""
    no_longer_flagged: int


class Comparison(Struct):
    model: str
    normal: list[VerdictChanges]
    outliers: list[VerdictChanges]


class Evaluation(Struct):
    model: str
    classes: list[Label]
    false_alarms: list[FalseAlarms]
    outliers: list[RecallMetrics]
    router: RouterMetrics | None
    """None without labels, or with one class."""
    against: Comparison | None
