import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import astuple, replace

from oddsift import Detector, ModelError
from oddsift.artifacts.model_directory import read_model, write_model
from oddsift.schema.manifest import Manifest, Thresholds
from oddsift.schema.model_input import ImageInput
from oddsift.schema.stored_model import StoredModel
from support import STORED_MODELS


@pytest.fixture(scope="module")
def stored_model():
    return read_model(STORED_MODELS / "critic_features")


@pytest.fixture(scope="module")
def other_model():
    return read_model(STORED_MODELS / "color")


@pytest.fixture
def model_copy(stored_model, tmp_path):
    write_model(stored_model, tmp_path / "model")
    return tmp_path / "model"


def edit_manifest(directory, change):
    manifest = yaml.safe_load((directory / "manifest.yaml").read_bytes())
    change(manifest)
    (directory / "manifest.yaml").write_text(yaml.safe_dump(manifest))


def test_an_edited_threshold_takes_effect_and_changes_the_version(model_copy, stored_model):
    images = np.load(STORED_MODELS / "critic_features" / "expected.npz")["values"]
    edit_manifest(model_copy, lambda manifest: manifest["thresholds"][1].update(routed=0.001))
    edited, before = (
        Detector.load(model_copy, "cpu").score(images),
        Detector(stored_model, "cpu").score(images),
    )
    assert edited.model != before.model
    assert set(edited.label) == {0, 1}
    assert edited.outlier[edited.label == 1].all()
    np.testing.assert_array_equal(edited.score[edited.label != 1], before.score[before.label != 1])


def test_omitting_a_default_value_keeps_a_format_1_version(model_copy, stored_model):
    edit_manifest(model_copy, lambda manifest: manifest["network"]["autoencoder"].pop("shared"))
    assert read_model(model_copy).manifest.version == stored_model.manifest.version


def test_a_new_field_with_a_default_keeps_the_fingerprint(stored_model):
    class ExtendedInput(ImageInput, frozen=True, tag="images"):
        bit_depth: int = 8

    fields = astuple(stored_model.manifest.input)
    assert ExtendedInput(*fields).fingerprint == stored_model.manifest.input.fingerprint
    assert (
        ExtendedInput(*fields, bit_depth=12).fingerprint != stored_model.manifest.input.fingerprint
    )


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("term_spread", 0, r"'term_scale' has 0.0 at index \(0, 0\); expected a value > 0"),
        ("critic_spread", -1, "'critic_scale' has -1.0 .* expected a value > 0"),
        ("router.biases.0", np.nan, "'router_head.biases.0' has nan .* expected a finite value"),
        ("surplus", 1, "unexpected tensors .*surplus"),
    ],
)
def test_an_invalid_tensor_is_rejected_by_name(stored_model, name, value, cause):
    tensors = safetensors.numpy.load(stored_model.weights)
    tensors[name] = np.full_like(tensors.get(name, np.ones(1)), value)
    weights = safetensors.numpy.save(tensors)
    manifest = replace(stored_model.manifest, weights_sha256=hashlib.sha256(weights).hexdigest())
    with pytest.raises(ModelError, match=cause):
        Detector(StoredModel(manifest, weights), "cpu")


def test_saving_the_manifest_in_an_editor_keeps_the_version(model_copy, stored_model):
    text = "# checked\n" + (model_copy / "manifest.yaml").read_text()
    (model_copy / "manifest.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_model(model_copy).manifest.version == stored_model.manifest.version


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda document: document.update(format=3), "format 3.*upgrade"),
        (lambda document: document.update(treshold=1), "unknown field `treshold`"),
        (lambda document: document["thresholds"].pop(1), "one entry for each"),
        (lambda document: document["thresholds"][1].update(routed=float("nan")), "thresholds"),
        (lambda document: document["thresholds"][1].update(routed=0), "thresholds"),
        (lambda document: document["thresholds"].update({1: document["thresholds"][0]}), "alias"),
        (
            lambda document: document["network"]["router"].update(layers=[65536, 65536]),
            "don't fit the manifest",
        ),
        (
            lambda document: document["network"]["router"].update(layers=["8 rleu"]),
            "'8 rleu' is not like",
        ),
        (lambda document: document["network"].update(critik=None), "unknown field `critik`"),
        (lambda document: document["terms"].update(odd_value={"weight": 1}), "no term `odd_value`"),
        (lambda document: document.update(weights_sha256="../../x"), "weights_sha256"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(model_copy, change, cause):
    edit_manifest(model_copy, change)
    with pytest.raises(ModelError, match=cause):
        Detector.load(model_copy)


def test_damaged_weights_are_refused(model_copy):
    (weights,) = model_copy.glob("*.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x7f")
    with pytest.raises(ModelError, match="checksum"):
        Detector.load(model_copy)


def test_a_model_replaces_a_model_and_keeps_the_users_files(model_copy, other_model):
    (model_copy / "notes.txt").write_text("mine")
    write_model(other_model, model_copy)
    assert read_model(model_copy) == other_model
    assert sorted(path.suffix for path in model_copy.iterdir()) == [".safetensors", ".txt", ".yaml"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 100_000 + "]" * 100_000, "nested more than 32 levels"),
        ("{a: " * 50_000, "nested more than 32 levels"),
        ("- " * 100_000, "nested more than 32 levels"),
        ("1:" * 100_000 + "1", "more than 1,000 colons"),
    ],
    ids=["brackets", "braces", "dashes", "base 60"],
)
def test_a_manifest_that_takes_quadratic_time_is_refused(tmp_path, text, cause):
    (tmp_path / "manifest.yaml").write_text(text)
    with pytest.raises(ModelError, match=cause):
        Detector.load(tmp_path)


@pytest.mark.parametrize("name", ["thesis.txt", "manifest.yaml"])
def test_a_directory_that_is_not_a_model_is_never_replaced(tmp_path, stored_model, name):
    (tmp_path / name).write_text("kind: Deployment")
    with pytest.raises(ModelError, match="not a model directory"):
        write_model(stored_model, tmp_path)
    with pytest.raises(ModelError, match="not a writable directory"):
        write_model(stored_model, tmp_path / name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        (name, "kind: Deployment")
    ]


def test_at_every_step_of_a_write_the_directory_holds_a_complete_model(
    model_copy, tmp_path, stored_model, other_model, monkeypatch
):
    new_directory, seen = tmp_path / "deep" / "new", set()

    def observe_after(step):
        def run_step(*arguments):
            step(*arguments)
            seen.add(read_model(model_copy).manifest.version)
            if new_directory.exists():
                assert read_model(new_directory) == stored_model

        return run_step

    for name in ("write_bytes", "replace", "unlink"):
        monkeypatch.setattr(Path, name, observe_after(getattr(Path, name)))
    write_model(other_model, model_copy)
    write_model(stored_model, new_directory)
    assert seen == {stored_model.manifest.version, other_model.manifest.version}


@given(
    st.lists(st.text(), min_size=1, unique=True) | st.lists(st.integers(0), min_size=1, unique=True)
)
@example(classes=["\x85", "yes", "1"])
def test_any_class_names_survive_the_manifest(stored_model, classes):
    thresholds = dict.fromkeys(classes, Thresholds(1.5, 2.5))
    manifest = replace(stored_model.manifest, classes=tuple(classes), thresholds=thresholds)
    parsed = Manifest.from_yaml(manifest.to_yaml())
    assert (parsed, parsed.version) == (manifest, manifest.version)


@given(st.integers(0, 1200), st.integers(0, 30), st.text("{}[]:,-!'&*? \n019a.", max_size=6))
def test_a_corrupted_manifest_loads_or_raises_model_error(stored_model, start, length, insertion):
    text = stored_model.manifest.to_yaml()
    with suppress(ModelError):
        assert (
            len(
                Manifest.from_yaml(
                    text[:start] + insertion.encode() + text[start + length :]
                ).version
            )
            == 16
        )
