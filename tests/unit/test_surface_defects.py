from typing import get_args

import numpy as np
import pytest
from msgspec.structs import replace

from oddsift_trainer.config.preset_loader import load_training_config
from oddsift_trainer.families.patch_autoencoder.config import FillName
from oddsift_trainer.families.patch_autoencoder.surface_defects import add_defects

CONFIG = load_training_config("photo")


@pytest.mark.parametrize("fill", get_args(FillName))
@pytest.mark.parametrize("shape", [(96, 96, 3), (32, 320, 1)])
def test_every_marked_pixel_is_visibly_changed(fill, shape):
    rng = np.random.default_rng(0)
    photo, donor = rng.uniform(0.2, 0.8, (2, *shape)).astype(np.float32)
    original = photo.copy()
    stage = replace(CONFIG.critic.training, damage={fill: 1}, min_energy=2)
    damaged, defect_ids = add_defects(photo, donor, stage, rng)
    change = abs(damaged - photo).max(2)
    assert np.array_equal(photo, original)
    assert damaged.dtype == np.float32
    assert -1e-6 <= damaged.min() <= damaged.max() <= 1 + 1e-6
    assert defect_ids.max() >= 3
    assert np.unique(defect_ids[defect_ids > 0]).tolist() == [*range(1, defect_ids.max() + 1)]
    assert change[defect_ids > 0].min() > 0.005
    assert np.square(change[defect_ids > 0]).sum() > 0.5 * np.square(change).sum()


@pytest.mark.parametrize("level", [0, 1])
def test_a_blank_photo_gets_defects_too(level):
    photo = np.full((96, 96, 1), level, np.float32)
    damaged = add_defects(photo, photo, CONFIG.critic.training, np.random.default_rng(0))
    assert damaged.defect_ids.any()
    assert np.isfinite(damaged.photo).all()


@pytest.mark.parametrize(
    ("sizes", "expected", "backbone_size"),
    [
        ([(3000, 4000)], (336, 448), (336, 448)),
        ([(300, 200), (300, 400)], (384, 384), (384, 384)),
        ([(640, 230)], (640, 224), (640, 224)),
        ([(100, 100)], (100, 100), (192, 192)),
        ([(4, 100_000)], (48, 3072), (48, 3072)),
    ],
)
def test_files_are_read_at_the_size_that_the_backbone_needs(sizes, expected, backbone_size):
    assert CONFIG.select_image_size(sizes) == expected
    assert CONFIG.architecture.compute_image_size(expected) == backbone_size
