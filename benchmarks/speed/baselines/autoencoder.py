"""The model that every baseline serves: a 784-250-10-250-784 autoencoder in eager torch.

It is loaded and warmed up on import. Inputs are raw uint8 pixels, and outputs are raw float32
errors. The weights are random, which doesn't affect the speed.
"""

import os
from itertools import accumulate, pairwise

import torch
from torch import nn

torch.set_num_threads(int(os.environ["BASELINE_THREAD_COUNT"]))

MODEL = nn.Sequential(
    nn.Linear(784, 250),
    nn.ReLU(inplace=True),
    nn.Linear(250, 10),
    nn.ReLU(inplace=True),
    nn.Linear(10, 250),
    nn.ReLU(inplace=True),
    nn.Linear(250, 784),
    nn.LeakyReLU(inplace=True),
)


@torch.inference_mode()
def score_payloads(payloads):
    """Return each payload's reconstruction errors, computed in one batch."""
    pixels = torch.frombuffer(bytearray().join(payloads), dtype=torch.uint8).view(-1, 784)
    errors = []
    for tile in pixels.split(512):  # Larger tiles exceed the CPU cache, and are slower.
        images = tile.float().mul_(1 / 255)
        errors.append(MODEL(images).sub_(images).square_().mean(1))
    error_bytes = torch.cat(errors).numpy().tobytes()
    offsets = accumulate((len(payload) // 784 * 4 for payload in payloads), initial=0)
    return [error_bytes[start:end] for start, end in pairwise(offsets)]


def score_payload(payload):
    return score_payloads([payload])[0]


score_payload(bytes(784 * 256))  # Warm-up.
