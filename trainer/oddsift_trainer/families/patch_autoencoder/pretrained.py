"""Fetches a pretrained ResNet, and converts its weights to the backbone's."""

import hashlib
import logging
import re
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from oddsift.errors import InputError, ModelError, SetupError, wrap_read_errors
from oddsift.models.patch_autoencoder.backbone import Backbone

log = logging.getLogger(__name__)

WEIGHTS_NAME = "model.safetensors"
PINNED_WEIGHTS = {
    "timm/resnet18.tv_in1k": (
        "bbd144b3e5565108aad885f145491d11bc6ce807",
        "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
    )
}
"""The revision and the SHA-256 of each hub repository that a preset names."""

_CONVOLUTION_NAME = re.compile(r"(conv1|layer[123]\.\d+\.(?:conv[123]|downsample\.0))\.weight")
_UNKNOWN_LAYER_NAME = re.compile(r"layer[123]\.\d+\.(?!(conv|bn)[123]\.|downsample\.[01]\.)")
_BATCH_NORM_EPSILON = 1e-5


def load_backbone(source: str, device: torch.device) -> Backbone:
    """`source` is a directory that has `WEIGHTS_NAME`, or the name of a Hugging Face repository."""
    path = Path(source).expanduser() / WEIGHTS_NAME
    is_local = path.parent.exists() or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source)
    path = path if is_local else _download_weights(source)
    with wrap_read_errors(path, safetensors.SafetensorError):
        content = path.read_bytes()
        tensors = safetensors.torch.load(content)
    checksum = hashlib.sha256(content).hexdigest()
    if not is_local and source in PINNED_WEIGHTS and checksum != PINNED_WEIGHTS[source][1]:
        raise SetupError(
            f"{path} has SHA-256 {checksum}; expected {PINNED_WEIGHTS[source][1]}. Delete the "
            "file that it links to, and train again"
        )
    log.info("the backbone is %s, with SHA-256 %s", source, checksum[:16])
    try:
        return Backbone(_fold_batch_norms(tensors), device)
    except (KeyError, RuntimeError, ModelError) as error:
        raise InputError(
            f"{path} is not a ResNet with torchvision's or timm's tensor names, such as "
            f"{next(iter(PINNED_WEIGHTS))}: {error}"
        ) from error


def _download_weights(repository: str) -> Path:
    from huggingface_hub import hf_hub_download

    revision = PINNED_WEIGHTS.get(repository, ("main",))[0]
    try:
        return Path(hf_hub_download(repository, WEIGHTS_NAME, revision=revision))
    except Exception as error:  # The types depend on the hub client's HTTP library.
        raise SetupError(
            f"can't download the backbone {repository}, and no such directory exists: {error}\n"
            f"Copy https://huggingface.co/{repository}/resolve/{revision}/{WEIGHTS_NAME} into a "
            "directory, and pass --backbone DIRECTORY. --preset crop and --preset default need no "
            "download, but lose small defects."
        ) from error


def _fold_batch_norms(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the first three stages' convolutions, each merged with its batch normalization."""
    if unknown := [*filter(_UNKNOWN_LAYER_NAME.match, tensors)]:
        raise ModelError(f"it has the unknown layer {unknown[0]!r}")
    folded = {}
    for match in filter(None, map(_CONVOLUTION_NAME.fullmatch, tensors)):
        norm = match[1].replace("conv", "bn").replace("downsample.0", "downsample.1")
        gamma, beta, mean, variance = (
            tensors[f"{norm}.{key}"].float()
            for key in ("weight", "bias", "running_mean", "running_var")
        )
        gain = gamma / torch.sqrt(variance + _BATCH_NORM_EPSILON)
        name = match[1].replace("downsample.0", "shortcut")
        folded[f"{name}.weight"] = tensors[match[0]].float() * gain[:, None, None, None]
        folded[f"{name}.bias"] = beta - gain * mean
    return folded
