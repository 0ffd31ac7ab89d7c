"""Mosec with raw bytes and dynamic batching. Environment variables configure it."""

import os

from mosec import Server, Worker

MAX_BATCH_REQUESTS = int(os.environ["BASELINE_MAX_BATCH_REQUESTS"])
IS_BATCHED = MAX_BATCH_REQUESTS > 1


class ScoringWorker(Worker):
    def __init__(self):
        import autoencoder  # Only the workers need torch.

        super().__init__()
        self._score_input = autoencoder.score_payloads if IS_BATCHED else autoencoder.score_payload

    def deserialize(self, data):
        return data

    def forward(self, data):
        return self._score_input(data)

    def serialize(self, data):
        return data


if __name__ == "__main__":
    os.environ.update(
        MOSEC_ADDRESS="127.0.0.1",
        MOSEC_PORT=os.environ["BASELINE_PORT"],
        MOSEC_TIMEOUT="30000",
        MOSEC_CAPACITY="4096",
        MOSEC_LOG_LEVEL="error",
    )
    server = Server()
    server.append_worker(
        ScoringWorker,
        num=int(os.environ["BASELINE_WORKER_COUNT"]),
        max_batch_size=MAX_BATCH_REQUESTS,
        max_wait_time=2 if IS_BATCHED else 0,
        route="/score",
    )
    server.run()
