"""`oddsift evaluate`."""

import json

import numpy as np

from oddsift.artifacts.model_directory import write_model
from oddsift_trainer.calibration.calibrate import calibrate_model
from support import run_oddsift


def test_the_command_prints_tables_or_json(
    model, model_directory, tmp_path, digits, labels, clothes
):
    np.savez(tmp_path / "normal.npz", x=digits, y=labels)
    # An outlier file's labels belong to its own data set, and aren't claims.
    np.savez(tmp_path / "clothes.npz", x=clothes, y=np.full(len(clothes), 99))
    write_model(other := calibrate_model(model, false_alarm_rate=0.1), tmp_path / "other")
    command = ["evaluate", tmp_path / "normal.npz", "--model", model_directory]
    command += ["--outliers", tmp_path / "clothes.npz", "--against", tmp_path / "other"]
    evaluation, tables = (
        json.loads(run_oddsift(*command, "--json").stdout),
        run_oddsift(*command).stdout,
    )
    assert evaluation["against"]["model"] == other.manifest.version
    assert evaluation["against"]["normal"][-1]["no_longer_flagged"] > 0.05 * len(digits)
    for value in (evaluation["outliers"][0]["recall"], evaluation["router"]["f1"]):
        assert f"{value:.2%}" in tables
    assert f"if it replaced model {other.manifest.version}" in tables
