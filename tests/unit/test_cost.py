"""Measuring a model's cost per row, with a fake clock."""

from types import SimpleNamespace

import pytest

from oddsift.runtime import cost


@pytest.mark.parametrize(
    ("call_seconds", "row_seconds", "max_batch_rows"),
    [(0.001, 5e-6, 4096), (0.03, 3e-4, 512), (0, 0.1, 1), (0, 0.02, 512), (0, 3, 4)],
)
def test_the_estimate_excludes_fixed_costs_and_takes_little_time(
    call_seconds, row_seconds, max_batch_rows, monkeypatch
):
    durations, initialization_seconds = [], 2

    def score_rows(rows, _claimed):
        assert len(rows) <= max_batch_rows
        extra_seconds = 0 if durations else initialization_seconds
        durations.append(call_seconds + len(rows) * row_seconds + extra_seconds)

    monkeypatch.setattr(cost, "time", SimpleNamespace(perf_counter=lambda: sum(durations)))
    manifest = SimpleNamespace(input=SimpleNamespace(value_count=4))
    detector = SimpleNamespace(
        manifest=manifest, max_batch_rows=max_batch_rows, score_rows=score_rows
    )
    assert cost.measure_row_seconds(detector) == pytest.approx(row_seconds, rel=0.5)
    assert sum(durations[1:]) < 1.3 + row_seconds
