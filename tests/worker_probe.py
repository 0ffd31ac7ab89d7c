"""Looks up a worker's registration by pid.

`worker_probe.py URL QUEUE PID` waits for it and prints it as JSON. That form is for a Redis that is
reachable only under a prefix command, such as `ip netns exec`.
"""

import sys
import time
from contextlib import suppress

import msgspec

from oddsift.errors import RedisUnavailableError
from oddsift.queue.connection import RedisQueue
from oddsift.queue.status import read_status


def find_worker(queue, pid):
    with suppress(RedisUnavailableError):
        return next((worker for worker in read_status(queue).workers if worker.pid == pid), None)


if __name__ == "__main__":
    url, queue_name, pid = sys.argv[1:]
    queue = RedisQueue(url, queue_name)
    while not (worker := find_worker(queue, int(pid))):
        time.sleep(0.02)
    print(msgspec.json.encode(worker).decode())
