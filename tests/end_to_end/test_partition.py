"""Workers on separate hosts that share only a network, which is partitioned."""

import shutil
import subprocess
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

from oddsift import Batch, Client
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import publish_model
from oddsift_cli.processes import REDIS_SETTINGS, find_redis_server, start_process
from support import QUEUE, assert_ended_once, assert_same_verdicts, require_dependency


def run_ip_command(arguments):
    subprocess.run(["ip", *arguments.split()], check=True, capture_output=True)


@pytest.fixture
def hosts():
    """Network namespaces for Redis and two workers. Worker N reaches Redis at 10.0.N.1."""
    require_dependency(shutil.which("ip"), "iproute2")
    can_unshare = subprocess.run(["unshare", "--net", "--mount", "true"]).returncode == 0
    require_dependency(can_unshare, "permission to create namespaces")
    redis_host, *worker_hosts = names = [f"oddsift-{uuid.uuid4().hex[:8]}" for _ in range(3)]
    with ExitStack() as cleanup:
        for name in names:
            run_ip_command(f"netns add {name}")
            cleanup.callback(run_ip_command, f"netns delete {name}")
            run_ip_command(f"-n {name} link set lo up")
        for index, name in enumerate(worker_hosts):
            run_ip_command(
                f"-n {redis_host} link add to{index} type veth peer name uplink netns {name}"
            )
            for host, link, octet in ((redis_host, f"to{index}", 1), (name, "uplink", 2)):
                run_ip_command(f"-n {host} address add 10.0.{index}.{octet}/24 dev {link}")
                run_ip_command(f"-n {host} link set {link} up")
        yield names


def test_network_partition_during_scoring_loses_and_duplicates_nothing(
    hosts, start_worker, model, model_directory, detector, digits, clothes, tmp_path_factory
):
    redis_host, *worker_hosts = hosts
    data_directory = tmp_path_factory.mktemp("redis")
    command = [
        "ip",
        "netns",
        "exec",
        redis_host,
        find_redis_server(),
        *REDIS_SETTINGS,
        "--dir",
        data_directory,
    ]
    command += ["--unixsocket", data_directory / "s", "--requirepass", "secret"]

    def start_worker_on_host(index, **options):
        # `ip netns exec` also creates a mount namespace, where this hides other hosts' files.
        mount_script = (
            'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && exec "$@"'
        )
        prefix = ["ip", "netns", "exec", worker_hosts[index], "sh", "-c", mount_script, "sh"]
        url = f"redis://:secret@10.0.{index}.1"
        return start_worker(url=url, prefix=[*prefix, data_directory, model_directory], **options)

    with start_process(command, data_directory / "redis.log") as redis_process:
        redis_process.wait_until_ready((data_directory / "s").exists)
        url = f"unix://{data_directory}/s?password=secret"
        queue, client = RedisQueue(url, QUEUE), Client(url)
        publish_model(queue, model)
        slow_batch = Batch(clothes[0], sources="delay@scoring")
        job_ids = client.submit_many([slow_batch, *[digits] * 20])
        partitioned_worker = start_worker_on_host(0, faulty=True)
        partitioned_worker.wait_for_log("at scoring")
        run_ip_command(f"-n {redis_host} link set to0 down")
        assert client.status().started > 1
        assert not any(
            Path(f"/proc/{partitioned_worker.process.pid}/root{model_directory}").iterdir()
        )

        other_worker = start_worker_on_host(1)
        results = [client.result(job_id, timeout=15) for job_id in job_ids]
        for verdicts in results[1:]:
            assert_same_verdicts(verdicts, detector.score(digits))
        other_worker.process.terminate()
        assert other_worker.process.wait(5) == 0

        # Its commit now arrives, long after its lease expired.
        run_ip_command(f"-n {redis_host} link set to0 up")
        results.append(client.result(client.submit(clothes), timeout=60))
        assert_ended_once(queue.redis, results)
        assert partitioned_worker.process.poll() is None
