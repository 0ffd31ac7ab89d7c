"""Anomaly maps drawn over their images."""

import numpy as np
import pytest

from oddsift.visualization.overlays import draw_overlay


@pytest.mark.parametrize("color", [(255, 255, 255), (0, 0, 0), (128, 128, 128), (255, 0, 60)])
@pytest.mark.parametrize("max_side", [100, 400, 800])
def test_a_defect_of_one_pixel_is_outlined_on_any_color_at_any_size(color, max_side):
    pixels, anomaly_map = np.full((200, 400, 3), color, np.uint8), np.full((200, 400), 0.7)
    anomaly_map[50, 301] = 2
    overlay = np.asarray(draw_overlay(pixels, anomaly_map, None, max_side)).astype(int)
    assert overlay.shape == (max_side // 2, max_side, 3)
    contrast = abs(overlay - color).max(2)
    rows, columns = np.nonzero(contrast)
    np.testing.assert_allclose(rows / max_side, 50 / 400, atol=0.03)
    np.testing.assert_allclose(columns / max_side, 301 / 400, atol=0.03)
    assert (contrast > 120).sum() >= 8


def test_a_defect_that_fills_an_image_of_the_tints_color_is_outlined_at_the_border():
    pixels = np.full((64, 64, 3), (255, 0, 60), np.uint8)
    overlay = np.asarray(draw_overlay(pixels, np.full((64, 64), 9), None, 64))
    assert overlay[30, :3].tolist() == [[0, 0, 0], [255, 255, 255], [255, 0, 60]]


def test_the_scale_does_not_depend_on_the_maps_maximum():
    pixels, anomaly_map = np.full((64, 64), 0.5, np.float32), np.full((64, 64), 1.2)
    before = np.asarray(draw_overlay(pixels, anomaly_map, None, 64))
    anomaly_map[0, 0] = 1e9
    after = np.asarray(draw_overlay(pixels, anomaly_map, None, 64))
    np.testing.assert_array_equal(before[8:], after[8:])
    assert before[8, 8, 0] > before[8, 8, 2] + 50


def test_with_a_reconstruction_a_thin_scratch_is_marked_and_a_shifted_edge_is_not():
    pixels, reconstruction = np.zeros((24, 24), np.uint8), np.zeros((24, 24))
    pixels[4], pixels[16:20], reconstruction[17:21] = 255, 255, 1
    overlay = np.asarray(draw_overlay(pixels, np.full((24, 24), 9), reconstruction, 24))
    assert np.flatnonzero(np.ptp(overlay, axis=2).any(1)).tolist() == [4]
