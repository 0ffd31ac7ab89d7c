"""Workers whose model takes 50 ms a row, so that one job outlasts the scoring deadline."""

import time

import pytest

from oddsift import ResultTimeoutError
from oddsift.queue.collect import DefaultTimeout
from support import assert_ended_once, assert_same_verdicts, read_metric, wait_until

ROW_SECONDS = 0.05


@pytest.fixture
def slow_worker(client, start_worker, monkeypatch):
    monkeypatch.setenv("ROW_SECONDS", str(ROW_SECONDS))
    worker = start_worker("--scoring-deadline", "2", "--threads", "4", faulty=True)
    worker.wait_for_log("serving model")
    return worker


def test_long_jobs_are_claimed_singly_scored_in_parallel_and_requeued_on_sigterm(
    client, slow_worker, redis, detector, clothes, digits
):
    images = digits[:360].copy()
    images[::7] = clothes[:52]
    started_at = time.monotonic()
    first_id, second_id, third_id = client.submit_many([images, digits[:1000], digits[:1000]])
    wait_until(lambda: client.status().started)
    time.sleep(0.5)
    assert (client.status().started, client.status().queued) == (1, 2)

    for job_id, timeout in ((first_id, 0.1), (third_id, DefaultTimeout(0.1))):
        with pytest.raises(ResultTimeoutError, match="which are scoring 1"):
            client.result(job_id, timeout)
    verdicts = client.result(first_id, DefaultTimeout(0.1))
    assert 2 < time.monotonic() - started_at < 0.75 * len(images) * ROW_SECONDS
    assert_same_verdicts(verdicts, detector.score(images))
    assert_ended_once(redis, [verdicts])
    wait_until(lambda: redis.hget(f"rq:job:{second_id}", "status") == b"started")
    assert read_metric(slow_worker.metrics_url, "oddsift_scoring_seconds_count")[0] >= 72

    slow_worker.process.terminate()
    assert slow_worker.process.wait(5) == 0
    assert redis.lrange("rq:queue:oddsift", 0, -1) == [second_id.encode(), third_id.encode()]
    assert not redis.hexists(f"rq:job:{second_id}", "suspect")
