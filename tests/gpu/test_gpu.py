"""These run only where there is a CUDA or MPS device."""

import numpy as np
import pytest
import torch

from oddsift import Detector
from oddsift.runtime.devices import select_device
from oddsift.schema.model_input import TableInput
from oddsift_trainer.train import train_model
from photo_support import add_spot, create_photos, load_photo_config
from support import PART_COLUMNS, assert_same_verdicts, generate_parts, use_reduced_precision

pytestmark = pytest.mark.skipif(select_device().type == "cpu", reason="needs a GPU")


def assert_close(on_gpu, on_cpu):
    same_label = on_gpu.label == on_cpu.label
    assert same_label.mean() > 0.999
    np.testing.assert_allclose(on_gpu.score[same_label], on_cpu.score[same_label], rtol=1e-3)


def test_a_model_trained_on_the_gpu_agrees_on_the_cpu(sample, digits, clothes):
    model = train_model(sample["train_images"], sample["train_labels"], epochs=25)
    assert model.manifest.training["device"] == select_device().type
    on_gpu = Detector(model)
    assert on_gpu.score(clothes).outlier.mean() > 0.9
    assert_close(on_gpu.score(digits), Detector(model, "cpu").score(digits))


def test_a_large_array_agrees_across_its_chunks(model, detector, digits, labels):
    """Uploads don't block, so a pinned buffer that was reused too early would show here."""
    indices = np.random.default_rng(0).integers(len(digits), size=300_000)
    for claims in (None, labels[indices]):
        on_gpu, on_cpu = (
            scorer.score(digits[indices], claims) for scorer in (Detector(model), detector)
        )
        assert_close(on_gpu, on_cpu)


def test_explanations_agree(model, detector, digits):
    on_gpu, on_cpu = (
        scorer.explain(digits[:50] / 255, [3] * 50) for scorer in (Detector(model), detector)
    )
    np.testing.assert_allclose(on_gpu.reconstruction, on_cpu.reconstruction, atol=1e-4)


def test_a_worker_selects_the_gpu_and_logs_it(client, start_worker, detector, digits):
    worker = start_worker("--device", "auto")
    assert_close(client.result(client.submit(digits), timeout=60), detector.score(digits))
    assert f"on {select_device()}" in worker.log.read_text()


@pytest.mark.skipif(select_device().type != "cuda", reason="needs CUDA")
def test_a_gpu_with_little_free_memory_scores_in_smaller_batches(model, digits):
    detector, images = Detector(model), np.tile(digits, (20, 1, 1))
    expected = detector.score(images)
    torch.cuda.empty_cache()
    failures_before = torch.cuda.memory_stats()["num_ooms"]
    limit_bytes = torch.cuda.memory_reserved() + (40 << 20)
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])
    try:
        assert_close(detector.score(images), expected)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures_before


@pytest.mark.parametrize("preset", ["dense", "deep", "conv", "mlp", "dbn", "table", "iris", "crop"])
def test_each_preset_trains_on_the_gpu_and_agrees_on_the_cpu(sample, preset):
    images, labels, input_spec = sample["train_images"][:3000], sample["train_labels"][:3000], None
    if preset in ("table", "iris"):
        (images, labels), input_spec = generate_parts(3000, seed=0), TableInput(PART_COLUMNS)
    model = train_model(
        images[:1000], labels[:1000], input_spec=input_spec, preset=preset, epochs=3
    )
    assert_close(Detector(model).score(images[1000:]), Detector(model, "cpu").score(images[1000:]))


@pytest.mark.parametrize("preset", ["default", "conv", "crop"])
def test_the_callers_precision_settings_change_no_score(sample, digits, preset):
    model = train_model(sample["train_images"], sample["train_labels"], preset=preset, epochs=3)
    expected = Detector(model).score(digits)
    with use_reduced_precision(select_device().type):
        assert_same_verdicts(Detector(model).score(digits), expected)


def test_photo_trains_on_the_gpu_and_agrees_on_the_cpu(tmp_path):
    photos, labels = create_photos(200)
    outliers = add_spot(create_photos(12, seed=2)[0])
    model = train_model(photos, labels, preset=load_photo_config(tmp_path), outliers=outliers)
    assert model.manifest.training["device"] == select_device().type
    normal = create_photos(20, seed=1)[0]
    images = np.concatenate([normal, add_spot(normal)])
    on_gpu, on_cpu = (Detector(model, device).explain(images) for device in ("auto", "cpu"))
    assert on_gpu.verdicts.outlier[20:].all()
    assert_close(on_gpu.verdicts, on_cpu.verdicts)
    np.testing.assert_allclose(on_gpu.error, on_cpu.error, rtol=1e-2)
