"""A Redis server and its workers, with fault injection and supervisor-style restarts."""

import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack

from redis import Redis

from oddsift import Client, defaults
from oddsift.queue.keys import build_keys
from oddsift_cli.processes import build_queue_command, start_process, start_redis

QUEUE = defaults.QUEUE
# Small enough that Redis rewrites its AOF several times per run, and can be killed mid-rewrite.
REDIS_SETTINGS = ("--auto-aof-rewrite-min-size", "32mb")
UNEXPECTED_EXITS = "unexpected worker exits"


class WorkerProcess:
    def __init__(self, url, log_path):
        self._url, self._exit_stack = url, ExitStack()
        command = build_queue_command(
            "worker", url, QUEUE, "--device", "cpu", "--metrics-port", "0"
        )
        self._child = self._exit_stack.enter_context(start_process(command, log_path))
        self.process = self._child.process
        self.name = None

    def wait_for_model(self):
        """Block until the worker has registered with a loaded model, and set `name`."""
        if self.name is None:
            with Client(self._url, QUEUE) as client:
                self.name = self._child.wait_until_ready(lambda: self._find_name(client))

    def close(self):
        self.process.send_signal(signal.SIGCONT)
        self._exit_stack.close()

    def _find_name(self, client):
        for status in client.status().workers:
            if status.pid == self.process.pid and status.model:
                return status.name
        return None


class Cluster:
    def __init__(self, directory, worker_count):
        self._directory, self._worker_count = directory, worker_count
        self._redis_exit_stack = ExitStack()
        self._stop_event = threading.Event()
        self._rq_info_thread = threading.Thread(target=self._run_rq_info)
        self._started_worker_count = 0
        self._workers = []
        self.event_counts = Counter()
        self._start_redis()
        self.url = self._server.url
        self.redis = Redis.from_url(self.url)
        self.keys = build_keys(QUEUE, self.redis)

    def __enter__(self):
        self._rq_info_thread.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        self._rq_info_thread.join()
        for worker in self._workers:
            worker.close()
        self._redis_exit_stack.close()

    def ensure_workers(self):
        """Replace the workers that exited, wait until all are ready, and return them by name."""
        for worker in self._workers.copy():
            if worker.process.poll() is not None:
                self.event_counts[UNEXPECTED_EXITS] += 1
                self._remove_worker(worker)
        while len(self._workers) < self._worker_count:
            self._started_worker_count += 1
            log_path = self._directory / f"worker-{self._started_worker_count}.log"
            self._workers.append(WorkerProcess(self.url, log_path))
        for worker in self._workers:
            worker.wait_for_model()
        return {worker.name: worker for worker in self._workers}

    def get_claim_holders(self):
        """Return the names of the workers that hold a claim."""
        return {token.decode().split("-")[0] for token in self.redis.hkeys(self.keys.claims)}

    def wait_for_phase(self, job_id, phase):
        """Block until a large job is in `phase` or has ended. Return its worker's name, if any."""
        key = self.keys.job_prefix + job_id
        while True:
            fields = ("status", "worker_name", "has_staged", "flushed_count")
            status, worker_name, has_staged, flushed_count = self.redis.hmget(key, fields)
            reservations = self.redis.hkeys(self.keys.promised)
            is_in_phase = {
                "uploading": any(f":{job_id}:".encode() in name for name in reservations),
                "staging": has_staged and flushed_count is None,
                "flushing": int(flushed_count or 0) > 0,
            }[phase]
            if is_in_phase or status in (b"finished", b"failed"):
                self.event_counts[f"faults while a large job was {phase}"] += bool(is_in_phase)
                return worker_name and worker_name.decode()
            time.sleep(0.001)

    def kill_worker(self, worker):
        worker.process.kill()
        self._remove_worker(worker)
        has_claim = worker.name in self.get_claim_holders()
        self.event_counts["worker kills"] += 1
        self.event_counts["worker kills with claimed jobs"] += has_claim

    def terminate_worker(self, worker):
        worker.process.terminate()
        self.event_counts["SIGTERMs"] += 1
        self.event_counts[UNEXPECTED_EXITS] += worker.process.wait(30) != 0
        self._remove_worker(worker)

    def pause_worker(self, worker, seconds):
        worker.process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        worker.process.send_signal(signal.SIGCONT)
        self.event_counts["SIGSTOPs longer than the lease"] += 1

    def kill_redis(self, outage_seconds):
        self._server.server.process.kill()
        self._redis_exit_stack.close()
        time.sleep(outage_seconds)
        self._start_redis()
        self.event_counts["Redis kills"] += 1

    def disconnect_clients(self):
        self.redis.script_flush()
        self.redis.client_kill_filter(_type="normal", skipme=True)
        self.event_counts["disconnections of all clients"] += 1

    def _start_redis(self):
        server = start_redis(self._directory, *REDIS_SETTINGS)
        self._server = self._redis_exit_stack.enter_context(server)

    def _remove_worker(self, worker):
        worker.close()
        self._workers.remove(worker)

    def _run_rq_info(self):
        """Run `rq info` repeatedly, because it cleans RQ's registries only at startup."""
        command = [sys.executable, "-m", "rq.cli", "info", "--url", self.url]
        while not self._stop_event.wait(1):
            result = subprocess.run(command, capture_output=True)
            self.event_counts["runs of rq info"] += result.returncode == 0
