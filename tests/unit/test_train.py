import numpy as np
import pytest
import torch

from oddsift import InputError
from oddsift_trainer.config.preset_loader import load_training_config
from oddsift_trainer.data.dataset import split_dataset
from oddsift_trainer.data.input_inference import infer_image_input
from oddsift_trainer.data.random_generator import RandomGenerator
from oddsift_trainer.data.sampler import Sampler
from oddsift_trainer.engine.training_context import TrainingContext
from oddsift_trainer.engine.training_loop import TrainingLoop
from oddsift_trainer.train import train_model
from support import generate_blobs


def test_held_out_images_are_never_fitted():
    images, classes = generate_blobs(1000, 0)
    dataset = split_dataset(images, classes, infer_image_input(images), load_training_config())
    training, held_out = (
        {row.tobytes() for row in split.rows} for split in (dataset.training, dataset.held_out)
    )
    assert (len(training), len(held_out), len(training | held_out)) == (800, 200, 1000)


@pytest.mark.parametrize(
    ("row_count", "change", "rate", "cause"),
    [
        (300, list, 0.01, "needs 99 held-out images, or about 495 in all, and there are 60"),
        (1000, list, 1, "between 0 and 1"),
        (1000, list, float("nan"), "between 0 and 1"),
        (1000, lambda labels: labels[1:], 0.01, "999 labels for 1000 images"),
        (1000, lambda labels: [None, *labels[1:]], 0.01, "a label for every image"),
        (1000, lambda labels: [7, *labels[1:]], 0.01, "class '7' has 1 images"),
        (1000, lambda labels: labels + 0.5, 0.01, "whole numbers or strings"),
        (0, list, 0.01, "no images"),
    ],
)
def test_unusable_training_data_is_refused_with_its_cause(row_count, change, rate, cause):
    images, classes = generate_blobs(row_count, 0)
    with pytest.raises(InputError, match=cause):
        train_model(images, change(classes), false_alarm_rate=rate)


def test_images_too_large_to_serve_are_refused_before_training():
    with pytest.raises(InputError, match="shrink the images"):
        train_model(np.zeros((10, 1000, 1000), np.uint8), [0] * 10, preset="default")


def test_large_data_takes_no_more_steps_unless_epochs_are_given():
    def count_steps(row_count, config):
        rng = RandomGenerator(0, torch.device("cpu"))
        sampler = Sampler(np.zeros((row_count, 1), np.uint8), np.zeros(row_count, np.intp), rng)
        loop = TrainingLoop(sampler, None, TrainingContext(rng, print))
        return loop.plan_stage(config.autoencoder.training, 100).step_count

    config = load_training_config()
    assert 2 * count_steps(50_000, config) == count_steps(100_000, config)
    assert count_steps(100_000, config) == count_steps(900_000, config)
    assert count_steps(900_000, config.with_epochs(2)) == 18_000
