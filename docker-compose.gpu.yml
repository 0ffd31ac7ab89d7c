# `make up GPU=1` adds this override. It requires the NVIDIA Container Toolkit.

x-gpu: &gpu
  build:
    args:
      TORCH_INDEX: https://download.pytorch.org/whl/${CUDA:-cu130}
  environment:
    # Not `auto`, which silently falls back to the CPU if the driver is too old.
    ODDSIFT_DEVICE: cuda
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

services:
  trainer: *gpu
  worker: *gpu
