"""Heavy dependencies load only where needed. The import layers are contracts in pyproject.toml."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("modules", "unloaded"),
    [
        ("oddsift.runtime.detector", "redis"),
        ("oddsift.client, oddsift_server.server, oddsift_cli.main", "torch"),
        ("oddsift_trainer.families.pixel_autoencoder.config", "torch"),
    ],
)
def test_a_module_does_not_load_an_unneeded_dependency(modules, unloaded):
    code = f"import sys, {modules}; sys.exit({unloaded!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("name", "module", "excluded"),
    [("Client", "oddsift.client", "torch"), ("Detector", "oddsift.runtime.detector", "redis")],
)
def test_the_client_loads_no_torch_and_the_detector_no_redis(name, module, excluded):
    code = f"from oddsift import Batch, Verdicts, {name}; import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert module in modules
    assert excluded not in modules
