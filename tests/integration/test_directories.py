"""Reading a directory of image files through the process pool."""

import numpy as np
import pytest

from oddsift.readers import progress
from oddsift.readers.chunks import ReadOptions
from oddsift.schema.model_input import CenterDigit, ImageInput
from oddsift_trainer.config.preset_selection import ConfigRequest
from oddsift_trainer.data.input_inference import InputOverrides
from oddsift_trainer.data.training_set import read_training_set
from support import write_images


@pytest.fixture(scope="module")
def digit_directory(tmp_path_factory, sample):
    """Enough files to be decoded by the process pool."""
    pairs = enumerate(zip(sample["train_images"][:2500], sample["train_labels"], strict=False))
    images = {f"{label}/{index:04}.png": image for index, (image, label) in pairs}
    return write_images(tmp_path_factory.mktemp("digits"), images)


def test_training_set_from_image_files_equals_the_arrays(digit_directory, sample):
    input_spec, rows, labels, _ = read_training_set(
        [digit_directory],
        ReadOptions(),
        InputOverrides(),
        progress.ReadProgress(),
        ConfigRequest(),
    )
    order = np.argsort(sample["train_labels"][:2500], kind="stable")
    assert input_spec == ImageInput((28, 28), "dark", CenterDigit(20, keeps_defects=True))
    np.testing.assert_array_equal(rows.reshape(-1, 28, 28), sample["train_images"][order])
    assert labels == sample["train_labels"][order].tolist()
