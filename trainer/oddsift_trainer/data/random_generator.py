"""Seeded random tensors, independent of torch's global generator."""

import math

import torch
from torch import Tensor


class RandomGenerator:
    def __init__(self, seed: int, device: torch.device) -> None:
        self.device = device
        self.generator = torch.Generator(device).manual_seed(seed)

    def sample_uniform(self, *shape: int, low: float = 0, high: float = 1) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(low, high, generator=self.generator)

    def sample_log_uniform(self, *shape: int, low: float, high: float) -> Tensor:
        return self.sample_uniform(*shape, low=math.log(low), high=math.log(high)).exp_()

    def sample_normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def sample_integers(self, high: int, *shape: int) -> Tensor:
        return torch.randint(high, shape, generator=self.generator, device=self.device)

    def sample_permutation(self, length: int) -> Tensor:
        return torch.randperm(length, generator=self.generator, device=self.device)

    def sample_pixel_noise(self, images: Tensor) -> Tensor:
        """Return uniform noise in 0..1, with the shape of `images`.

        Each image gets a window of one short random buffer. On a CPU, sampling every value would
        cost more than the network's forward and backward passes.
        """
        value_count = images.shape[-1]
        windows = self.sample_uniform(value_count + (1 << 14)).unfold(0, value_count, 1)
        offsets = self.sample_integers(len(windows), images.numel() // value_count)
        return windows.index_select(0, offsets).view_as(images)

    def drop_pixels(self, images: Tensor, probability: float) -> Tensor:
        return self.sample_pixel_noise(images).ge_(probability).mul_(images).div_(1 - probability)
