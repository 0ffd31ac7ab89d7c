import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest

from oddsift import InputError
from oddsift_worker.maintenance import trim_queue
from support import read_metric, wait_until


@pytest.fixture
def outlier_indices(client, drain_jobs, clothes):
    """The image indices of a scored job's outliers, which exceed one page."""
    job_id = client.submit(clothes)
    drain_jobs()
    return np.flatnonzero(client.result(job_id).outlier).tolist()


def consume_outliers(client, group, **options):
    indices = []
    for outlier in client.outliers(group, timeout=0, **options):
        outlier.ack()
        indices.append(outlier.index)
    return indices


@pytest.mark.parametrize("scale", [np.uint8(1), np.float32(1 / 255)])
def test_outlier_matches_its_image_and_verdict(client, start_worker, digits, clothes, scale):
    images = np.concatenate([digits[:100], clothes[:20]]) * scale
    sources = [f"scan-{index}" for index in range(len(images))]
    client.submit(digits[:0])
    job_ids = [client.submit(images, sources=sources) for _ in range(2)]
    start_worker()
    verdicts = client.result(job_ids[1])

    outliers = list(client.outliers(timeout=0))
    expected = [(job_id, index) for job_id in job_ids for index in np.flatnonzero(verdicts.outlier)]
    assert [(outlier.job_id, outlier.index) for outlier in outliers] == expected != []
    for outlier in outliers:
        assert (outlier.source, outlier.model) == (sources[outlier.index], verdicts.model)
        for field in ("label", "mse", "score", "reason"):
            assert getattr(outlier, field) == getattr(verdicts, field)[outlier.index]
        np.testing.assert_array_equal(outlier.pixels, images[outlier.index], strict=True)


def test_each_group_gets_every_outlier_once(client, outlier_indices):
    assert (
        consume_outliers(client, "review") == consume_outliers(client, "archive") == outlier_indices
    )
    assert consume_outliers(client, "review", redeliver_after=0) == []


def test_unacknowledged_outlier_is_redelivered(client, outlier_indices):
    delivered = list(client.outliers("review", timeout=0))
    for outlier in delivered[2:]:
        outlier.ack()
    assert consume_outliers(client, "review") == []
    assert consume_outliers(client, "review", redeliver_after=0) == outlier_indices[:2]


def test_closed_reader_releases_its_undelivered_outliers(client, outlier_indices):
    for outlier in islice(client.outliers("review"), 3):
        outlier.ack()
    assert consume_outliers(client, "review") == outlier_indices[3:]


def test_reader_blocks_until_the_next_outlier(client, worker):
    with ThreadPoolExecutor() as pool:
        future = pool.submit(next, client.outliers("review", timeout=10))
        job_id = client.submit(np.zeros((28, 28), np.uint8))
        assert future.result().job_id == job_id


def test_cap_keeps_unread_and_unacknowledged_outliers_of_a_group(client, queue, outlier_indices):
    delivered = list(client.outliers("review", timeout=0))
    for outlier in delivered[:10] + delivered[11:]:
        outlier.ack()
    trim_queue(queue, 50)
    assert client.status().outliers == len(outlier_indices) - 10

    queue.redis.xgroup_create(queue.keys.outliers, "unread", "0")
    delivered[10].ack()
    trim_queue(queue, 50)
    assert consume_outliers(client, "unread") == outlier_indices[10:]
    trim_queue(queue, 50)
    assert consume_outliers(client, "new") == outlier_indices[-50:]
    assert client.status().outliers_dropped == 0


def test_outliers_of_a_killed_consumer_are_redelivered(redis_server, client, outlier_indices):
    program = f"""
import os, oddsift
for number, outlier in enumerate(oddsift.Client({redis_server.url!r}).outliers("review")):
    if number == 5:
        os.kill(os.getpid(), 9)
    outlier.ack()
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    assert client.status().groups[0].unacknowledged > 1
    indices = []
    for outlier in client.outliers("review", timeout=2, redeliver_after=1):
        outlier.ack()
        indices.append(outlier.index)
    assert sorted(indices) == outlier_indices[5:]


def test_cap_without_a_group_drops_the_oldest_outliers_and_reports_it(
    client, start_worker, outlier_indices, caplog
):
    worker = start_worker("--outlier-cap", "50")
    dropped_count = len(outlier_indices) - 50
    wait_until(
        lambda: read_metric(worker.metrics_url, "oddsift_outliers_dropped_total") == [dropped_count]
    )
    assert client.status().outliers_dropped == dropped_count
    assert f"dropped {dropped_count} unread outliers" in worker.log.read_text()
    assert consume_outliers(client, "late") == outlier_indices[-50:]
    assert consume_outliers(client, "late") == []
    assert caplog.text.count(f"'late' missed {dropped_count} outliers") == 1
    assert client.status().groups[0].missed == dropped_count


def test_only_the_budget_bounds_the_stream_by_default(client, start_worker, caplog):
    client.submit_many([np.zeros((20_000, 784), np.uint8)] * 7)
    assert start_worker("--burst").process.wait(60) == 0
    next(client.outliers("late"))
    assert (client.status().outliers, client.status().outliers_dropped) == (140_000, 0)
    assert "missed" not in caplog.text


@pytest.mark.parametrize("redeliver_after", [None, math.inf, 1e30])
def test_redelivery_can_be_disabled(client, outlier_indices, redeliver_after):
    reader = client.outliers("review", redeliver_after=redeliver_after)
    next(reader)
    reader.close()
    assert (
        consume_outliers(client, "review", redeliver_after=redeliver_after) == outlier_indices[1:]
    )


@pytest.mark.parametrize(
    "arguments",
    [
        *({"redeliver_after": value} for value in (-1, math.nan, "30")),
        *({"timeout": value} for value in (math.nan, "30")),
        {"group": None},
    ],
    ids=str,
)
def test_error_names_the_invalid_argument(client, arguments):
    with pytest.raises(InputError, match=f"^{next(iter(arguments))} must be"):
        next(client.outliers(**arguments))


def test_bulk_ack_acknowledges_each_outlier_in_its_group(client, drain_jobs, clothes):
    client.submit_many([clothes] * 8)
    drain_jobs()
    first, second = (list(client.outliers(group, timeout=0)) for group in ("first", "second"))
    assert len(first) > 1024
    client.ack([])
    client.ack(first + second[3:])
    assert [group.unacknowledged for group in client.status().groups] == [0, 3]
