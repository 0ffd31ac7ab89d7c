"""Scoring one claim in slices, with a fake detector."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

from oddsift.schema.verdicts import Verdicts
from oddsift_worker.claims import Claim
from oddsift_worker.scoring import ClaimScorer
from oddsift_worker.shutdown import StopRequest
from oddsift_worker.watchdog import Watchdog
from support import wait_until


def score_claim(score_rows, watchdog, row_count):
    def build_verdicts(rows, claimed):
        score_rows(rows)
        return Verdicts(claimed, rows, rows, claimed, ("error",), "version")

    batch = SimpleNamespace(rows=np.arange(row_count), claimed_indices=np.zeros(row_count))
    decoded = SimpleNamespace(claim=Claim(token=b"token"), batches=[batch])
    scorer = ClaimScorer(2, watchdog, StopRequest(queue=None))
    try:
        return scorer.score_claim(decoded, SimpleNamespace(score_rows=build_verdicts), 3)
    finally:
        scorer.join_threads()


def test_a_hung_slice_is_overdue_although_later_slices_finish():
    watchdog, last_is_scored, overdue_tokens = Watchdog(0.1), threading.Event(), []

    def hang_in_first_slice(rows):
        if rows[0] == 0:
            assert last_is_scored.wait(10)
            overdue_tokens.append(wait_until(watchdog.find_overdue_token))
        elif rows[-1] == 19:
            last_is_scored.set()

    (verdicts,), slice_seconds = score_claim(hang_in_first_slice, watchdog, row_count=20)
    assert (overdue_tokens, watchdog.find_overdue_token()) == ([b"token"], None)
    assert (verdicts.score.tolist(), len(slice_seconds)) == ([*range(20)], 7)


def test_an_error_cancels_the_remaining_slices():
    scored_slices = []

    def raise_in_first_slice(rows):
        if rows[0] == 0:
            raise RuntimeError("CUDA error")
        scored_slices.append(rows)
        threading.Event().wait(0.05)

    with pytest.raises(RuntimeError, match="CUDA error"):
        score_claim(raise_in_first_slice, Watchdog(60), row_count=300)
    assert len(scored_slices) < 50
