"""The shared layers, kernels and tiling."""

from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from oddsift.models.components.architecture import Activation, parse_layers
from oddsift.models.components.autoencoders import ClassGroups
from oddsift.models.components.kernels import optimize_network, quantize_weights
from oddsift.models.components.layers import BatchedNetwork, apply_layers


@given(st.lists(st.integers(0, 6), min_size=1, max_size=300), st.sampled_from([32, 96, 512]))
def test_tiles_hold_every_row_once_under_its_class(classes, max_rows):
    groups = ClassGroups.from_classes(torch.tensor(classes))
    tiles, rows = zip(*groups.split_tiles(max_rows), strict=True)
    assert all(len(indices) <= max_rows for indices in rows)
    runs = np.concatenate(tiles)
    assert not (runs[:, 1] % 32).any()
    assert torch.cat(rows)[groups.inverse].tolist() == list(range(len(classes)))
    assert runs[:, 0].repeat(runs[:, 1])[groups.inverse.numpy()].tolist() == classes


@given(st.lists(st.sampled_from(["3", "conv 2 tanh", "pool", "upsample"]), min_size=1, max_size=5))
def test_any_layers_give_their_declared_shape_or_are_refused(layers):
    try:
        network = BatchedNetwork(parse_layers(layers, (5, 3)), 2)
    except ValueError:
        assert "upsample" in layers or "3" in layers[:-1]
        return
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter)
    rows = torch.rand(2, 4, 15)
    outputs = apply_layers(network.get_layers(slice(None)), rows)
    assert outputs.shape == (2, 4, network.output_size)
    torch.testing.assert_close(
        outputs[1], apply_layers(network.get_layers(1), rows[1]), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("activation", get_args(Activation))
def test_the_fast_kernels_support_every_activation(activation):
    network = BatchedNetwork(
        parse_layers([f"9 {activation}", f"5 {activation}"], (40,))
    ).requires_grad_(False)
    for parameter in network.parameters():
        parameter.normal_(0, 0.3, generator=torch.Generator().manual_seed(0))
    quantize_weights(network.weights[0])
    pixels = torch.arange(32 * 40).view(32, 40).to(torch.uint8)
    expected, fast = (
        apply_layers(network.get_layers(), pixels / 255),
        optimize_network(network.get_layers()),
    )
    for inputs in (pixels, pixels / 255):
        torch.testing.assert_close(fast(inputs), expected, atol=1e-4, rtol=1e-4)
