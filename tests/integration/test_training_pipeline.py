"""The family-independent steps of training, with a family that trains instantly."""

import re
import tracemalloc

import numpy as np
import pytest
import typer

from example_family.config import FamilyConfig
from example_family.model import NearestMean
from oddsift import Batch, Detector, InputError, ModelError
from oddsift.artifacts.calibration_record import CalibrationRecord
from oddsift.artifacts.model_directory import read_model
from oddsift.models import registry as model_registry
from oddsift.queue.models import get_published_version, publish_model
from oddsift.schema.manifest import TermWeights
from oddsift_cli.commands.train import run_training
from oddsift_trainer.calibration.calibrate import calibrate_model
from oddsift_trainer.data import rows as row_views
from oddsift_trainer.data.spool import collect_rows
from oddsift_trainer.families import registry as trainer_registry
from oddsift_trainer.train import train_model
from support import generate_blobs, generate_parts

CONFIG = FamilyConfig(
    family="nearest_mean", terms={"distance": TermWeights(1)}, held_out=0.2, scout=None, power=2
)


@pytest.fixture(autouse=True)
def register_family(monkeypatch):
    monkeypatch.setitem(model_registry.FAMILY_PACKAGES, "nearest_mean", "example_family")
    monkeypatch.setitem(trainer_registry.FAMILY_PACKAGES, "nearest_mean", "example_family")


def test_each_held_out_row_is_scored_once_and_recorded_as_the_detector_scores_it(monkeypatch):
    monkeypatch.setattr(FamilyConfig, "max_statistics_rows", 0)
    monkeypatch.setattr(FamilyConfig, "max_held_out_rows", 100)
    monkeypatch.setattr(FamilyConfig, "max_synthetic_defects", 30)
    row_counts, compute_terms = [], NearestMean.compute_terms

    def count_rows(self, inputs, claimed):
        row_counts.append(len(inputs))
        return compute_terms(self, inputs, claimed)

    monkeypatch.setattr(NearestMean, "compute_terms", count_rows)
    images, labels = generate_blobs(1000, 0)
    labels[:100] = 1 - labels[:100]
    model = train_model(images, labels, preset=CONFIG, device="cpu")
    record = CalibrationRecord.from_model(model)
    misrouted_count = (record.routed.classes != record.labeled.classes).sum()
    assert misrouted_count
    assert sum(row_counts) == 100 + misrouted_count + 30

    is_held_out = record.is_unseen(images.reshape(1000, -1).astype("f4"), model.manifest.input)
    for kind, claims in (("labelled", labels[is_held_out]), ("routed", None)):
        expected = Detector(model, "cpu").score(images[is_held_out], claims).score
        recorded = record.compute_scores(model.manifest, kind)[0]
        np.testing.assert_allclose(np.sort(recorded), np.sort(expected), rtol=1e-5)


def test_calibrate_counts_independent_items_and_states_the_interval(digits, caplog):
    frames = digits[:300].repeat(4, 0)
    model = train_model(frames[:800], preset=CONFIG, device="cpu")
    with caplog.at_level("INFO"):
        calibrate_model(model, false_alarm_rate=0.02)
        assert re.search(r"with 95% confidence, from (3[6-9]|40) independent", caplog.text)
        updated = calibrate_model(model, [Batch(frames[800:])])
    assert 92 <= CalibrationRecord.from_model(updated).group_count <= 100
    before, after = (
        m.manifest.training["verdict"]["false_alarm_interval"][1] for m in (model, updated)
    )
    assert (before, after) == pytest.approx((0.088, 0.037), rel=0.1)


def test_a_spooled_set_gives_the_same_model_and_stays_out_of_memory(monkeypatch):
    images, labels = generate_blobs(500, 0)
    expected = train_model(images, labels, preset=CONFIG, device="cpu")
    monkeypatch.setattr(row_views, "MAX_COPIED_BYTES", 1000)
    monkeypatch.setattr("example_family.fit.convert_to_floats", np.asarray)
    rows = collect_rows(np.split(images.reshape(500, -1).astype("f4"), 5), 36)
    assert isinstance(rows, row_views.RowView)
    spec = expected.manifest.input
    assert train_model(rows, labels, input_spec=spec, preset=CONFIG, device="cpu") == expected

    tracemalloc.start()
    rows = collect_rows((np.full((10, 10_000), index, np.uint8) for index in range(200)), 10_000)
    selected = row_views.select_rows(rows, np.arange(0, 2000, 2))[np.array([999, 0, 1, 5])]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert selected[:, -1].tolist() == [199, 0, 0, 1]
    assert peak_bytes < 2_000_000


def test_files_with_different_dtypes_are_converted_to_floats():
    pixels, floats = np.full((1, 2), 255, np.uint8), np.full((1, 2), 0.5, np.float32)
    assert collect_rows([pixels, floats, pixels], 2)[:, 0].tolist() == [1, 0.5, 1]


def test_outliers_are_reported_and_must_not_be_normal_too():
    images, labels = generate_blobs(600, 0)
    outliers = np.concatenate([np.ones((10, 6, 6)), images[:2]])
    model = train_model(images, labels, preset=CONFIG, outliers=outliers[:10], device="cpu")
    assert model.manifest.training["verdict"]["outlier_recall"] == 1
    with pytest.raises(InputError, match="2 of the 12 --outliers images are also among the normal"):
        train_model(images, labels, preset=CONFIG, outliers=outliers)


def test_shuffled_labels_fail_training_and_are_published_only_by_force(
    redis_server, queue, tmp_path, caplog
):
    rows = generate_parts(500, 0)[0]
    lines = [f"{a},{b},{'xy'[index % 2]}\n" for index, (a, b, _) in enumerate(rows)]
    (tmp_path / "parts.csv").write_text("".join(["length,mass,label\n", *lines]))
    (tmp_path / "bad.csv").write_text("label,mass,length\ncracked,1.5,900.5\n")
    with pytest.raises(typer.Exit) as exit_info:
        run_training(
            [str(tmp_path / "parts.csv")],
            tmp_path / "model",
            outliers=[tmp_path / "bad.csv"],
            epochs=2,
            trust_data=True,
            bootstrap=True,
            redis=redis_server.url,
        )
    assert exit_info.value.exit_code == 4
    assert "The labels may be wrong" in caplog.text
    assert get_published_version(queue) is None

    model = read_model(tmp_path / "model")
    assert model.manifest.training["verdict"]["outlier_recall"] == 1
    for candidate in (model, calibrate_model(model, false_alarm_rate=0.05)):
        with pytest.raises(ModelError, match="is near chance, and only `oddsift publish --force`"):
            publish_model(queue, candidate)
    publish_model(queue, model, force=True)
    assert get_published_version(queue) == model.manifest.version
