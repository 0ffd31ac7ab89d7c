import hashlib

import huggingface_hub.constants
import pytest
import torch
from torch.nn import functional

from oddsift import InputError, SetupError
from oddsift_trainer.config.preset_loader import load_training_config
from oddsift_trainer.families.patch_autoencoder import pretrained
from oddsift_trainer.families.patch_autoencoder.pretrained import PINNED_WEIGHTS, load_backbone
from photo_support import create_resnet_tensors, write_backbone

CPU = torch.device("cpu")
DEFAULT_BACKBONE = load_training_config("photo").backbone


def run_reference_resnet(tensors, images, convolution_count, block_count):
    """torchvision's forward pass, with separate batch normalization."""

    def apply_layer(values, convolution, norm, stride=1):
        weight = tensors[f"{convolution}.weight"]
        values = functional.conv2d(values, weight, None, stride, weight.shape[-1] // 2)
        keys = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(values, *(tensors[f"{norm}.{key}"] for key in keys))

    values = (images - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    values = apply_layer(values.permute(0, 3, 1, 2), "conv1", "bn1", 2).relu()
    values = functional.max_pool2d(values, 3, 2, 1)
    for stage in (1, 2, 3):
        for index in range(block_count):
            block, shortcut, is_strided = f"layer{stage}.{index}", values, stage > 1 and not index
            if is_strided:
                shortcut = apply_layer(values, f"{block}.downsample.0", f"{block}.downsample.1", 2)
            for depth in range(1, convolution_count + 1):
                stride = 2 if is_strided and depth == convolution_count - 1 else 1
                values = apply_layer(values, f"{block}.conv{depth}", f"{block}.bn{depth}", stride)
                values = (values + shortcut if depth == convolution_count else values).relu()
        yield values


@pytest.mark.parametrize("kernel_sizes", [(3, 3), (1, 3, 1)])
def test_the_backbone_computes_what_the_resnet_does(tmp_path, kernel_sizes):
    tensors = create_resnet_tensors(kernel_sizes=kernel_sizes, block_count=2)
    backbone = load_backbone(str(write_backbone(tmp_path, tensors)), CPU)
    images = torch.rand(2, 48, 64, 3, generator=torch.Generator().manual_seed(0))
    expected = [*run_reference_resnet(tensors, images, len(kernel_sizes), 2)]
    torch.testing.assert_close(backbone.compute_stages(images), expected, atol=1e-3, rtol=1e-4)
    assert backbone.feature_count == 8 + 12 + 16


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"conv1.weight": None}, "conv1.weight"),
        ({"layer2.0.bn1.running_var": None}, "running_var"),
        ({"layer3.0.conv1.weight": None}, "strides"),
        ({"layer1.0.conv2.weight": torch.zeros(8, 2, 3, 3)}, "channels"),
        ({"layer1.0.se.fc1.weight": torch.zeros(2, 8, 1, 1)}, "unknown layer 'layer1.0.se"),
        ({"bn1.running_var": torch.full((8,), torch.nan)}, "NaN"),
    ],
)
def test_another_architecture_is_refused(tmp_path, changes, cause):
    changed = create_resnet_tensors() | changes
    tensors = {name: tensor for name, tensor in changed.items() if tensor is not None}
    with pytest.raises(InputError, match=f"is not a ResNet.*{cause}"):
        load_backbone(str(write_backbone(tmp_path, tensors)), CPU)


@pytest.mark.parametrize("content", [None, b"", b"\x80\x04pickle"])
def test_a_directory_without_safetensors_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(InputError, match=r"can't read .*model\.safetensors"):
        load_backbone(str(tmp_path), CPU)


def test_offline_the_error_says_how_to_supply_the_backbone(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    revision, _ = PINNED_WEIGHTS[DEFAULT_BACKBONE]
    pattern = f"(?s)resolve/{revision}/model.safetensors.*--backbone DIRECTORY.*--preset crop"
    with pytest.raises(SetupError, match=pattern):
        load_backbone(DEFAULT_BACKBONE, CPU)


def test_a_download_must_match_its_pinned_checksum(tmp_path, monkeypatch):
    path, requests = write_backbone(tmp_path) / "model.safetensors", []

    def download_file(repository, name, revision):
        requests.append((repository, name, revision))
        return str(path)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    revision, checksum = PINNED_WEIGHTS[DEFAULT_BACKBONE]
    with pytest.raises(SetupError, match=f"expected {checksum}"):
        load_backbone(DEFAULT_BACKBONE, CPU)
    assert requests == [(DEFAULT_BACKBONE, "model.safetensors", revision)]

    actual = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setitem(pretrained.PINNED_WEIGHTS, DEFAULT_BACKBONE, (revision, actual))
    assert load_backbone(DEFAULT_BACKBONE, CPU).feature_count == 36
