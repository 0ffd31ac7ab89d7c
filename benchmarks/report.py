"""Runs a benchmark's studies, prints Markdown tables, and records the missed targets."""

import sys

import numpy as np


def run_studies(studies, options, parser, skipped_by_default=()):
    if unknown_names := set(options.studies) - set(studies):
        parser.error(f"unknown study: {', '.join(unknown_names)}")
    report = Report()
    for name in options.studies or [name for name in studies if name not in skipped_by_default]:
        studies[name](options, report)
    report.exit_with_status()


class Report:
    def __init__(self):
        self.missed_targets = []

    def print_percent_table(self, title, columns, decimals=1):
        """`columns` maps a heading to a list of runs. A run maps each row's name to a fraction."""
        rows = {
            name: [
                format_with_range([100 * run[name] for run in runs], decimals, np.mean)
                for runs in columns.values()
            ]
            for name in next(iter(columns.values()))[0]
        }
        self.print_table(title, columns, rows)

    def print_table(self, title, headings, rows):
        print(f"\n| {title} | {' | '.join(headings)} |\n|---|{'--:|' * len(headings)}")
        for name, cells in rows.items():
            print(f"| {name} | {' | '.join(cells)} |", flush=True)

    def check_target(self, name, values, minimum=-np.inf, maximum=np.inf):
        values = np.asarray(values)
        if not ((minimum <= values) & (values <= maximum)).all():
            self.missed_targets.append(
                f"{name} is {values.round(4)}, outside {minimum:g} to {maximum:g}"
            )

    def exit_with_status(self):
        sys.exit("missed: " + "; ".join(self.missed_targets) if self.missed_targets else 0)


def format_with_range(values, decimals=0, average=np.median):
    center, minimum, maximum = (
        f"{statistic(values):,.{decimals}f}" for statistic in (average, min, max)
    )
    return center if minimum == maximum else f"{center} ({minimum} to {maximum})"
