"""A worker's entry in RQ's registry, and its subscription to RQ's command channel."""

from itertools import chain

from rq.utils import now
from rq.worker import BaseWorker

from oddsift.errors import OverloadedError
from oddsift.queue.connection import RedisQueue
from oddsift_worker.claims import LEASE_SECONDS


class WorkerRegistration:
    def __init__(self, queue: RedisQueue, worker: BaseWorker) -> None:
        self._queue, self._worker = queue, worker
        self._pubsub = queue.redis.pubsub(ignore_subscribe_messages=True)

    def register_worker(self, **fields: str) -> None:
        """Write every field, which also restores a key that expired during an outage."""
        worker = self._worker
        worker.last_heartbeat = now()
        worker.birth_date = worker.birth_date or worker.last_heartbeat
        pairs = chain.from_iterable((worker.serialize() | fields).items())
        self._queue.run_script("register", worker.key, LEASE_SECONDS, *pairs)

    def poll_shutdown_command(self) -> bool:
        try:
            with self._queue.translate_errors():
                if not self._pubsub.subscribed:
                    self._pubsub.subscribe(self._worker.pubsub_channel_name)
                message = self._pubsub.get_message()
        except OverloadedError:  # A full Redis 8 rejects SUBSCRIBE, so retry at the next poll.
            self._pubsub.reset()
            return False
        return bool(message and b'"shutdown"' in message["data"])

    def unregister_worker(self) -> None:
        self._pubsub.close()
        with self._queue.translate_errors():
            self._worker.register_death()  # type: ignore[no-untyped-call]
