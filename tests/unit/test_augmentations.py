import pytest
import torch

from oddsift_trainer.data.augmentations import SYNTHETIC_DEFECTS
from oddsift_trainer.data.random_generator import RandomGenerator


def create_rng(seed=0):
    return RandomGenerator(seed, torch.device("cpu"))


@pytest.mark.parametrize("kind", SYNTHETIC_DEFECTS)
@pytest.mark.parametrize("shape", [(28, 28, 1), (5, 40, 3)])
def test_a_defect_gives_valid_images_and_leaves_the_input_unchanged(kind, shape):
    images = create_rng(1).sample_uniform(200, *shape)
    before = images.clone()
    defective = SYNTHETIC_DEFECTS[kind](images, create_rng())
    assert torch.equal(images, before)
    assert torch.equal(defective, SYNTHETIC_DEFECTS[kind](images, create_rng()))
    assert defective.shape == images.shape
    assert 0 <= defective.min() <= defective.max() <= 1
    assert (defective != images).flatten(1).any(1).float().mean() > 0.8
