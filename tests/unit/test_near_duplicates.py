"""Near-duplicate grouping, and the split that respects it."""

import numpy as np
import pytest

from oddsift.schema.model_input import ImageInput, Resize
from oddsift_trainer.config.preset_loader import load_training_config
from oddsift_trainer.data import near_duplicates
from oddsift_trainer.data.dataset import split_dataset
from oddsift_trainer.data.known_outliers import split_outliers

SPEC = ImageInput((24, 24), "dark", Resize())


def generate_textures(count, seed=0):
    noise = np.random.default_rng(seed).normal(0, 10, (count, 24, 24))
    return sum(np.roll(noise, (y, x), (1, 2)) for y in range(3) for x in range(3))


def capture_frames(scenes, noise=1.5):
    frames = scenes + np.random.default_rng(1).normal(0, noise, scenes.shape)
    return frames.clip(0, 255).astype(np.uint8).reshape(len(scenes), -1)


def find_groups(rows):
    spectra = near_duplicates.compute_spectra(rows, SPEC)
    return near_duplicates.find_groups(spectra, np.zeros(len(rows), np.intp))


def test_other_exposures_and_small_shifts_of_an_item_form_one_group():
    scenes = 120 + generate_textures(60)
    views = [gain * np.roll(scenes, shift, 2) for gain, shift in ((1, 0), (0.5, 1), (1.2, -1))]
    groups = find_groups(capture_frames(np.concatenate(views)))
    np.testing.assert_array_equal(groups, np.tile(np.arange(60), 3))


def test_bursts_are_found_across_blocks(monkeypatch):
    monkeypatch.setattr(near_duplicates, "_BLOCK_ROW_RANGE", (100, 100))
    groups = find_groups(capture_frames(120 + generate_textures(150).repeat(4, 0)))
    assert 150 <= len(set(groups)) <= 152


@pytest.mark.parametrize("is_drift", [False, True])
def test_similar_parts_and_a_slow_drift_are_not_merged(is_drift):
    differences = generate_textures(300) / 10
    scenes = (
        120 + generate_textures(1, 9) + (differences.cumsum(0) / 3 if is_drift else differences)
    )
    assert len(set(find_groups(capture_frames(scenes)))) > 290


def test_a_few_large_clusters_are_reported_and_not_merged(caplog):
    groups = find_groups(capture_frames(120 + generate_textures(5).repeat(40, 0)))
    assert len(set(groups)) > 190
    assert "large clusters of near-duplicates" in caplog.text


def test_the_split_keeps_each_item_on_one_side():
    items = np.random.default_rng(0).permutation(np.arange(100).repeat(5))
    rows = capture_frames(120 + generate_textures(100)[items])
    dataset = split_dataset(rows, items % 2, SPEC, load_training_config())
    item_by_row = {row.tobytes(): item for row, item in zip(rows, items, strict=True)}
    training, held_out = (
        {item_by_row[row.tobytes()] for row in split.rows}
        for split in (dataset.training, dataset.held_out)
    )
    assert (len(training), len(held_out), len(training & held_out)) == (80, 20, 0)


def test_a_family_gets_half_of_the_outliers_with_their_near_duplicates():
    config = load_training_config("crop")
    dataset = split_dataset(capture_frames(120 + generate_textures(20)), None, SPEC, config)
    scenes = 120 + generate_textures(20, seed=5)
    dataset, held_out = split_outliers(capture_frames(scenes.repeat(3, 0)), dataset, config)
    training_items, held_out_items = (
        set(abs(rows[:, None] - scenes.reshape(20, -1)).sum(2).argmin(1))
        for rows in (dataset.outlier_rows, held_out.rows)
    )
    assert len(training_items) == len(held_out_items) == 10
    assert not training_items & held_out_items
