"""Interrupting and resuming `oddsift submit`."""

import re
import shlex
import signal

import numpy as np
import pytest

from oddsift_cli.processes import build_queue_command, start_process
from support import QUEUE, assert_ended_once, parse_json_rows, run_oddsift, wait_until

IMAGE_COUNT = 3000


@pytest.fixture
def blank_file(tmp_path):
    np.save(path := tmp_path / "it's blank.npy", np.zeros((IMAGE_COUNT, 28, 28), np.uint8))
    return path


def interrupt_submit(url, client, blank_file, signal_number, *options):
    """Return the exit status and the output."""
    command = build_queue_command(
        "submit", url, QUEUE, str(blank_file), "--batch-size", "2", *options
    )
    with start_process(command, blank_file.with_name("submit.log")) as child:
        wait_until(lambda: client.status().queued >= 10, timeout=30)
        child.process.send_signal(signal_number)
        return child.process.wait(10), child.log.read_text()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_prints_the_command_that_resumes_it(
    redis_server, client, drain_jobs, redis, blank_file, signal_number
):
    status, output = interrupt_submit(
        redis_server.url, client, blank_file, signal_number, "--no-labels"
    )
    job_count = client.status().queued
    assert status == 128 + signal_number
    assert f"{job_count:,} jobs with {2 * job_count:,} images were accepted." in output
    assert job_count < IMAGE_COUNT / 2

    drain_jobs()
    program, *arguments = shlex.split(output.splitlines()[-1])
    job_ids = run_oddsift(*arguments).stdout.split()
    assert (program, client.status().queued) == ("oddsift", IMAGE_COUNT / 2 - job_count)
    drain_jobs()
    assert client.status().outliers == IMAGE_COUNT
    assert_ended_once(redis, map(client.result, job_ids))


def test_a_killed_run_resumes_by_the_id_that_it_printed_first(
    redis_server, client, start_worker, blank_file
):
    _, output = interrupt_submit(redis_server.url, client, blank_file, signal.SIGKILL, "--wait")
    run_id = re.match(r"run id: (\w+)\n", output)[1]
    start_worker()
    options = ("--batch-size", 2, "--run-id", run_id, "--wait", "--format", "jsonl")
    for _ in range(2):  # The second time, every result has been read and freed.
        rows = parse_json_rows(
            run_oddsift("submit", blank_file, *options, "--redis", redis_server.url)
        )
        assert len(rows) == client.status().outliers == IMAGE_COUNT


def test_the_resume_command_shows_no_password(redis_server, client, redis, blank_file):
    redis.execute_command("ACL SETUSER producer on >hunter2 ~* +@all")
    url = f"{redis_server.url}?username=producer&password=hunter2"
    _, output = interrupt_submit(
        url, client, blank_file, signal.SIGINT, "--wait", "--format", "csv"
    )
    assert re.search("--run-id .* --wait --format csv .* --redis URL", output)
    assert "hunter2" not in output


@pytest.mark.parametrize("redis_settings", [("--maxmemory", "20mb")])
def test_a_run_that_fails_prints_the_resume_command(redis_server, client, blank_file, tmp_path):
    np.save(tmp_path / "huge.npy", np.zeros((20_000, 28, 28), np.uint8))
    files = (blank_file, tmp_path / "huge.npy")
    result = run_oddsift(
        "submit", *files, "--batch-size", 20_000, "--redis", redis_server.url, status=1
    )
    assert re.search(
        "(?s)1 jobs with 3,000 images were accepted.*--run-id.*too large", result.stderr
    )


def test_a_rerun_with_other_options_is_rejected(redis_server, client, blank_file):
    command = ("submit", blank_file, "--redis", redis_server.url, "--run-id")
    run_oddsift(*command, "monday")
    stderr = run_oddsift(*command, "monday", "--batch-size", 100, status=1).stderr
    assert "Run monday was started with other files or options" in stderr
    assert "--run-id 'a b' must be" in run_oddsift(*command, "a b", status=1).stderr
    assert client.status().queued == 1
