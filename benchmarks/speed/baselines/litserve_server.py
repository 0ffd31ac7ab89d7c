"""LitServe with raw bytes and dynamic batching. Environment variables configure it."""

import os
from typing import Annotated

import litserve
from fastapi import Body, Response

MAX_BATCH_REQUESTS = int(os.environ["BASELINE_MAX_BATCH_REQUESTS"])
IS_BATCHED = MAX_BATCH_REQUESTS > 1


class ScoringApi(litserve.LitAPI):
    def setup(self, device):
        import autoencoder  # Only the workers need the model.

        self._score_input = autoencoder.score_payloads if IS_BATCHED else autoencoder.score_payload

    def decode_request(self, request: Annotated[bytes, Body()]):
        return request

    def predict(self, payloads):
        return self._score_input(payloads)

    def encode_response(self, output):
        return Response(output)


if __name__ == "__main__":
    api = ScoringApi(
        max_batch_size=MAX_BATCH_REQUESTS, batch_timeout=0.002 * IS_BATCHED, api_path="/score"
    )
    server = litserve.LitServer(
        api,
        accelerator="cpu",
        workers_per_device=int(os.environ["BASELINE_WORKER_COUNT"]),
        fast_queue=os.environ["BASELINE_USE_ZMQ"] == "1",
    )
    server.run(
        "127.0.0.1", int(os.environ["BASELINE_PORT"]), log_level="error", generate_client_file=False
    )
