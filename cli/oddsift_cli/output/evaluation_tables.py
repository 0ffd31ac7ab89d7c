"""Prints an evaluation as text tables."""

from collections.abc import Sequence

from oddsift.schema.labels import Label
from oddsift_cli.output.text import escape_for_terminal, format_percent, format_table
from oddsift_trainer.evaluation.results import (
    Evaluation,
    FlagCounts,
    RecallMetrics,
    RouterMetrics,
    VerdictChanges,
)

_MAX_MATRIX_CLASS_COUNT = 12


def print_evaluation(evaluation: Evaluation) -> None:
    rows: list[Sequence[str]] = []
    for row in evaluation.false_alarms:
        counts = (*_format_counts(row.labelled), *_format_counts(row.unlabelled))
        rows.append((_format_label(row.label), format_percent(row.asked), *counts))
    header = ("class", "asked", "labelled", "", "unlabelled", "")
    print(format_table(f"False alarms of model {evaluation.model}", header, rows))
    if evaluation.outliers:
        _print_recall(evaluation.outliers)
    if evaluation.router:
        _print_router(evaluation.router, evaluation.classes)
    if against := evaluation.against:
        for subset, changes in (("normal images", against.normal), ("outliers", against.outliers)):
            if changes:
                _print_changes(f"Flags on {subset}, if it replaced model {against.model}", changes)


def _print_recall(outliers: Sequence[RecallMetrics]) -> None:
    rows = []
    for row in outliers:
        counts = f"{row.flagged:,} of {row.images:,}"
        rows.append((_format_label(row.source), f"{row.recall:.2%}", counts, f"{row.auroc:.4f}"))
    print(format_table("Outliers caught", ("source", "recall", "", "AUROC"), rows))


def _print_router(router: RouterMetrics, classes: list[Label]) -> None:
    header = ("", "accuracy", "macro precision", "macro recall", "macro F1")
    metrics = (router.accuracy, router.precision, router.recall, router.f1)
    print(format_table("The router", header, [("", *(f"{metric:.2%}" for metric in metrics))]))
    for labels, state in ((router.absent, "absent"), (router.never_predicted, "never predicted")):
        if labels:
            print(f"Classes that were {state}: {', '.join(map(_format_label, labels))}\n")
    if len(classes) > _MAX_MATRIX_CLASS_COUNT:
        print("The confusion matrix is in --json.\n")
        return
    names = [*map(_format_label, classes)]
    rows = ((name, *map(str, row)) for name, row in zip(names, router.confusion, strict=True))
    title = "The router's predictions, with a row for each claimed class"
    print(format_table(title, ("", *names), rows))


def _print_changes(title: str, changes: list[VerdictChanges]) -> None:
    rows = []
    for row in changes:
        counts = (row.images, row.newly_flagged, row.no_longer_flagged)
        rows.append((_format_label(row.label), *(f"{count:,}" for count in counts)))
    print(format_table(title, ("class", "images", "newly flagged", "no longer flagged"), rows))


def _format_label(label: Label | None) -> str:
    return "total" if label is None else escape_for_terminal(str(label))


def _format_counts(counts: FlagCounts) -> tuple[str, str]:
    if counts.rate is None:
        return "-", ""
    return f"{counts.rate:.2%}", f"{counts.flagged:,} of {counts.images:,}"
