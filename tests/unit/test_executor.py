"""Claims that one worker has in flight at the same time, with a fake queue."""

import threading
from collections import deque
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from oddsift import Detector
from oddsift_worker.claims import NO_CLAIM, Claim
from oddsift_worker.executor import ClaimExecutor
from oddsift_worker.limits import MAX_IN_FLIGHT_BYTES, MAX_INLINE_CLAIM_BYTES, get_claim_limits
from oddsift_worker.scoring import ClaimScorer, ScoredClaim
from oddsift_worker.shutdown import StopRequest
from oddsift_worker.watchdog import Watchdog
from support import STORED_MODELS


class FakeClaimManager:
    def __init__(self):
        self.queued_claims = deque()
        self.requests, self.committed_tokens, self.commit_threads = [], [], []

    def claim_jobs(self, _known_version, max_bytes, allow_suspects):
        self.requests.append(SimpleNamespace(max_bytes=max_bytes, allow_suspects=allow_suspects))
        return self.queued_claims.popleft() if self.queued_claims else NO_CLAIM

    def commit_outcomes(self, claim, *_):
        self.committed_tokens.append(claim.token)
        self.commit_threads.append(threading.current_thread())
        return set()


@pytest.fixture
def fake_claims():
    return FakeClaimManager()


@pytest.fixture
def model_manager():
    detector = Detector.load(STORED_MODELS / "table", "cpu")
    return Mock(detector=detector, row_seconds=1e-6, can_score=True, known_version=detector.version)


@pytest.fixture
def executor(fake_claims, model_manager):
    limits, stop = get_claim_limits("cpu", thread_count=2), StopRequest(queue=None)
    executor = ClaimExecutor(fake_claims, model_manager, limits, Watchdog(60), Mock(), stop)
    yield executor
    executor.join_threads()


@pytest.fixture
def start_claim(executor, fake_claims):
    def queue_and_start(token, size_bytes=MAX_INLINE_CLAIM_BYTES):
        fake_claims.queued_claims.append(Claim(token=token, size_bytes=size_bytes))
        executor.start_claim()

    return queue_and_start


def test_claims_are_scored_concurrently_and_committed_in_order(
    executor, start_claim, fake_claims, monkeypatch
):
    last_is_scored = threading.Event()

    def score_first_claim_last(_scorer, decoded, *_):
        if decoded.claim.token == b"first":
            assert last_is_scored.wait(10)
        elif decoded.claim.token == b"last":
            threading.Timer(0.2, last_is_scored.set).start()
        return ScoredClaim([], [])

    monkeypatch.setattr(ClaimScorer, "score_claim", score_first_claim_last)
    start_claim(b"first")
    for token in (b"second", b"last"):
        assert executor.has_capacity
        start_claim(token)
    assert not executor.has_capacity
    while executor.has_claims_in_flight:
        executor.wait_for_oldest_claim()
    assert fake_claims.committed_tokens == [b"first", b"second", b"last"]


def test_crash_report_names_the_first_claim_that_raises(
    executor, start_claim, fake_claims, monkeypatch
):
    def score_or_raise(_scorer, decoded, *_):
        if decoded.claim.token != b"valid":
            raise RuntimeError("CUDA error")
        return ScoredClaim([], [])

    monkeypatch.setattr(ClaimScorer, "score_claim", score_or_raise)
    start_claim(b"valid")
    executor.wait_for_oldest_claim()
    for token in (b"faulty", b"later"):
        start_claim(token)
        with pytest.raises(RuntimeError):
            executor.wait_for_oldest_claim()
    assert (executor.crash_report.token, fake_claims.committed_tokens) == (b"faulty", [b"valid"])


def test_claim_at_the_in_flight_byte_limit_uses_all_capacity(executor, start_claim):
    start_claim(b"huge", MAX_IN_FLIGHT_BYTES)
    assert not executor.has_capacity
    executor.wait_for_oldest_claim()
    assert executor.has_capacity


def test_inline_processing_and_suspect_jobs_require_no_claim_in_flight(
    executor, start_claim, fake_claims
):
    start_claim(b"inline", size_bytes=1)
    assert (fake_claims.committed_tokens, executor.has_claims_in_flight) == ([b"inline"], False)
    start_claim(b"large")
    start_claim(b"tiny", size_bytes=1)
    while executor.has_claims_in_flight:
        executor.wait_for_oldest_claim()
    is_inline = [thread is threading.current_thread() for thread in fake_claims.commit_threads]
    assert is_inline == [True, False, False]
    assert [request.allow_suspects for request in fake_claims.requests] == [True, True, False]


def test_claim_size_follows_the_loaded_model(executor, fake_claims, model_manager):
    executor.start_claim()
    manifest = SimpleNamespace(input=SimpleNamespace(value_count=128 * 128))
    model_manager.detector = SimpleNamespace(manifest=manifest, max_batch_rows=512)
    executor.start_claim()
    model_manager.can_score = False
    executor.start_claim()
    expected_bytes = [8192 * 784, 1024 * 128 * 128, 0]
    assert [request.max_bytes for request in fake_claims.requests] == expected_bytes
