"""The commands that free memory."""

import json
import re
import shlex

import numpy as np
import pytest

from oddsift import Batch, OverloadedError
from queue_support import (
    BLANK_IMAGES,
    submit_until_overloaded,
)
from support import QUEUE, run_oddsift


@pytest.fixture
def redis_settings():
    return ("--maxmemory", "30mb", "--appendfsync", "no")


@pytest.mark.parametrize("usage", ["results", "group", "group with shell characters", "failed"])
def test_overload_error_names_the_largest_usage_and_a_command_that_frees_it(
    redis_server, open_queue, redis, large_result_batch, color_model, usage
):
    (full_client, process_full), (client, _) = open_queue("full"), open_queue("blocked")
    batch, expected = large_result_batch, "unread results in queue full"
    if "group" in usage:
        name = "review" if usage == "group" else "-it's $(name)"
        redis.xgroup_create("oddsift:full:outliers", name, "0", mkstream=True)
        batch, expected = BLANK_IMAGES, "outliers in queue full, where a consumer group lags"
    elif usage == "failed":
        noise = np.random.default_rng(0).integers(0, 255, (500, 784), np.uint8)
        batch, expected = (
            Batch(noise, made_for=color_model.manifest.input),
            "failed jobs in queue full",
        )
        # The producer then sees no model, and the worker has one with another input.
        full_client._submitter.get_manifest = lambda: None
    submit_until_overloaded(process_full, batch)

    with pytest.raises(OverloadedError, match=rf"holds [\d.]+ MiB of {expected}") as error:
        client.submit(np.tile(BLANK_IMAGES, (12, 1)), timeout=0)
    arguments = shlex.split(re.search("`oddsift (.*?)`", str(error.value))[1])
    run_oddsift(*arguments, env={"ODDSIFT_REDIS": redis_server.url})
    client.submit(np.tile(BLANK_IMAGES, (12, 1)), timeout=0)


def test_purge_deletes_unread_data_only_on_request(redis_server, open_queue, redis):
    client, process_batches = open_queue(QUEUE)

    def run_purge(*options):
        return json.loads(
            run_oddsift("purge", "--json", "--redis", redis_server.url, *options).stdout
        )

    batches = [Batch(BLANK_IMAGES[:200], job_id=name) for name in ("read", "unread")]
    process_batches(*batches)
    client.result("read")
    zero_counts = dict.fromkeys(run_purge("--queue", "other"), 0)
    assert run_purge() == zero_counts | {"read_results": 1}

    client.ack(list(client.outliers("review", timeout=0))[:150])
    assert run_purge("--unread-outliers") == zero_counts | {"acknowledged_outliers": 150}
    run_oddsift("drop-group", "review", "--redis", redis_server.url)
    queued_id = client.submit(BLANK_IMAGES[:1])
    expected = zero_counts | {"unread_results": 1, "unread_outliers": 250}
    assert run_purge("--unread-results", "--unread-outliers") == expected

    process_batches(*batches)
    assert len(client.result(queued_id)) == client.status().outliers == 1
