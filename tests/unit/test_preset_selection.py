import numpy as np
import pytest

from oddsift import InputError
from oddsift.readers.chunks import ReadOptions
from oddsift.readers.progress import ReadProgress
from oddsift.schema.model_input import ImageInput, Resize
from oddsift_trainer.config.preset_selection import ConfigRequest, ImageSummary, select_preset
from oddsift_trainer.data.input_inference import InputOverrides, sample_files, summarize_rows
from oddsift_trainer.data.training_set import read_training_set
from support import write_images


@pytest.mark.parametrize(
    ("size", "classes", "expected"),
    [
        ((8, 12), ["red", "blue"], "default"),
        ((67, 37), range(10), "crop"),
        ((67, 37), [], "crop"),
        ((64, 64), ["bolt", "washer"], "crop"),
        ((64, 64), [], "photo"),
        ((100, 100), ["wood", "tile"], "photo"),
        ((100, 100), "AB", "crop"),
        ((400, 250), [*range(10), "blank"], "crop"),
        ((400, 250), range(3), "photo"),
        ((1024, 1024), range(10), "photo"),
    ],
)
def test_camera_images_get_a_preset_by_size_and_classes(size, classes, expected):
    assert select_preset(ImageSummary(size, classes, samples=[]))[0] == expected


def test_only_centered_items_on_one_background_keep_the_default(digits, clothes):
    def select_for_array(images):
        spec = ImageInput(images.shape[1:], "dark", Resize())
        return select_preset(summarize_rows(spec.flatten_rows(images), spec, None))[0]

    digits = digits[:64]
    lighting = np.linspace(0, 120, 64, dtype=np.uint8)[:, None, None]
    for images in (digits, ~digits, (digits / 255).astype(np.float32), clothes):
        assert select_for_array(images) == "default"
    for images in (
        digits // 2 + lighting,
        np.concatenate([digits[:32], ~digits[32:]]),
        np.pad(digits, ((0, 0), (0, 0), (0, 28))),
        digits[..., None].repeat(3, 3),
    ):
        assert select_for_array(images) == "crop"


def test_files_are_selected_for_by_their_sizes_and_the_options(tmp_path, digits):
    def select_for_files(directory, **overrides):
        sample = sample_files([directory], ReadOptions(), InputOverrides(**overrides))
        return select_preset(sample.summary)[0]

    for name, scales in {"same": [1] * 8, "mixed": [1, 2] * 4, "large": [9] * 8}.items():
        images = [digits[i].repeat(scale, 0).repeat(scale, 1) for i, scale in enumerate(scales)]
        write_images(tmp_path / name, {f"{i}.png": image for i, image in enumerate(images)})
    assert select_for_files(tmp_path / "same") == "default"
    assert select_for_files(tmp_path / "mixed") == "crop"
    assert select_for_files(tmp_path / "large") == "photo"
    assert select_for_files(tmp_path / "large", preparation="digit") == "default"
    assert select_for_files(tmp_path / "large", size=(28, 28)) == "default"

    (config_path := tmp_path / "mine.yaml").write_text("seed: 3")
    arguments = [tmp_path / "large"], ReadOptions(), InputOverrides(), ReadProgress()
    training_set = read_training_set(*arguments, ConfigRequest(config_path=config_path))
    assert training_set.config.family == "pixel_autoencoder"
    assert training_set.input_spec.shape == (64, 64)


def test_a_backbone_selects_photo_and_is_refused_by_other_presets():
    summary = ImageSummary((28, 28), [], samples=[])
    assert select_preset(summary, has_backbone=True)[0] == "photo"
    with pytest.raises(InputError, match="--backbone applies only to the preset photo"):
        ConfigRequest("default", backbone="Weights/").load_config(summary)
