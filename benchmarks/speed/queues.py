"""A common interface to oddsift and to RQ's standard workers, each with a private Redis."""

import subprocess
import sys
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from redis import Redis
from rq import Queue
from rq.job import Job

from oddsift import Client
from oddsift.queue.connection import RedisQueue
from oddsift.queue.models import publish_model
from oddsift_cli.processes import build_queue_command, start_private_redis, start_process

QUEUE = "benchmark"
# Enough for the longest backlog. Redis allocates memory only on demand.
MAXMEMORY = "12gb"


def build_baseline_command(program, thread_count, *arguments, **settings):
    """Return the command for `baselines/{program}.py`, with `settings` as environment variables."""
    settings = {"thread_count": thread_count, **settings}
    variables = [f"BASELINE_{name.upper()}={value}" for name, value in settings.items()]
    variables.append(f"OMP_NUM_THREADS={thread_count}")
    script_path = Path(__file__).with_name("baselines") / f"{program}.py"
    return ["env", *variables, sys.executable, script_path, *arguments]


def create_batches(images, batch_size, batch_count):
    """Return consecutive slices of `images`, wrapping around at the end."""
    pool = np.concatenate([images, np.resize(images, (batch_size, *images.shape[1:]))])
    offsets = np.arange(batch_count) * batch_size % len(images)
    return [pool[offset : offset + batch_size] for offset in offsets]


class QueueSystem(ABC):
    """A job queue under test. A job is an array of images."""

    @abstractmethod
    def build_worker_command(self, *options): ...

    @abstractmethod
    def count_ready_workers(self): ...

    @abstractmethod
    def enqueue_jobs(self, jobs):
        """Return the job ids, without waiting for results."""

    @abstractmethod
    def score_job(self, images):
        """Submit one job, and wait for its result."""

    @abstractmethod
    def score_jobs(self, jobs):
        """Submit `jobs`, and wait for the last result."""

    @contextmanager
    def start_server(self, appendfsync):
        """Start an empty Redis server, and connect to it."""
        settings = ("--appendfsync", appendfsync, "--maxmemory", MAXMEMORY)
        with (
            start_private_redis(*settings) as self.server,
            Redis.from_url(self.server.url) as self.redis,
        ):
            self.queue = Queue(QUEUE, connection=self.redis)
            yield self

    @contextmanager
    def start_workers(self, worker_count=1):
        """Start the workers, wait until all are ready, and score a warm-up job."""
        with ExitStack() as stack:
            log_path = self.server.socket.with_name("worker.log")
            workers = [
                stack.enter_context(start_process(self.build_worker_command(), log_path))
                for _ in range(worker_count)
            ]
            workers[0].wait_until_ready(lambda: self.count_ready_workers() == worker_count)
            self.score_job(np.zeros((1, 28, 28), np.uint8))
            yield

    def measure_drain_rate(self, jobs):
        """Fill the queue, drain it with one worker, and return images per second."""
        job_ids = self.enqueue_jobs(jobs)
        subprocess.run(self.build_worker_command("--burst"), capture_output=True, check=True)
        return sum(map(len, jobs)) / self.get_processing_seconds(job_ids)

    def measure_end_to_end_rate(self, jobs):
        """Return images per second, from the first job's encoding to the last job's result."""
        with self.start_workers():
            start_time = time.perf_counter()
            self.score_jobs(jobs)
            return sum(map(len, jobs)) / (time.perf_counter() - start_time)

    def get_processing_seconds(self, job_ids):
        """Return the time from the first job's start to the last job's end."""
        if (finished_count := self.queue.finished_job_registry.count) < len(job_ids):
            sys.exit(f"only {finished_count} of {len(job_ids)} jobs finished")
        first_job, last_job = (Job.fetch(job_ids[index], self.redis) for index in (0, -1))
        return (last_job.ended_at - first_job.started_at).total_seconds()

    def get_redis_cpu_seconds(self):
        cpu_info = self.redis.info("cpu")
        return cpu_info["used_cpu_user"] + cpu_info["used_cpu_sys"]


class OddsiftSystem(QueueSystem):
    def __init__(self, model, *worker_options, script_path=None):
        """If `script_path` is set, workers run that script instead of the `oddsift` command."""
        self._model, self._worker_options, self._script_path = model, worker_options, script_path

    @contextmanager
    def start_server(self, appendfsync):
        with super().start_server(appendfsync):
            publish_model(RedisQueue(self.server.url, QUEUE), self._model)
            self._client = Client(self.server.url, QUEUE)
            yield self

    def build_worker_command(self, *options):
        options = (*self._worker_options, *options)
        command = build_queue_command("worker", self.server.url, QUEUE, *options)
        if self._script_path:
            return [sys.executable, self._script_path, *command[command.index("worker") :]]
        return command

    def count_ready_workers(self):
        return sum(bool(worker.model) for worker in self._client.status().workers)

    def enqueue_jobs(self, jobs):
        return self._client.submit_many(jobs)

    def score_job(self, images):
        return self._client.result(self._client.submit(images))

    def score_jobs(self, jobs):
        in_flight = int(np.clip(32_768 // len(jobs[0]), 16, 4096))
        for _ in self._client.stream(jobs, in_flight=in_flight):
            pass


class RqSystem(QueueSystem):
    _JOB_FUNCTION = "autoencoder.score_payload"

    def __init__(self, worker_class_name, thread_count):
        self._worker_class_name, self._thread_count = worker_class_name, thread_count

    def build_worker_command(self, *options):
        arguments = (self.server.url, QUEUE, self._worker_class_name, *options)
        return build_baseline_command("rq_worker", self._thread_count, *arguments)

    def count_ready_workers(self):
        return self.redis.scard("rq:workers")

    def enqueue_jobs(self, jobs):
        job_data = (
            Queue.prepare_data(self._JOB_FUNCTION, [images.tobytes()], description="score")
            for images in jobs
        )
        return [job.id for job in self.queue.enqueue_many(job_data)]

    def score_job(self, images):
        job = self.queue.enqueue(self._JOB_FUNCTION, images.tobytes(), description="score")
        return job.latest_result(timeout=30).return_value

    def score_jobs(self, jobs):
        """Read only the last result, which favors RQ: `OddsiftSystem` reads every result."""
        jobs_per_call = max(min(4096 // len(jobs[0]), 32), 1)
        for offset in range(0, len(jobs), jobs_per_call):
            job_ids = self.enqueue_jobs(jobs[offset : offset + jobs_per_call])
        assert Job.fetch(job_ids[-1], self.redis).latest_result(timeout=60).return_value
