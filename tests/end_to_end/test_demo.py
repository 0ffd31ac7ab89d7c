import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from PIL import Image

from support import ROOT, fetch_url, require_dependency, run_oddsift, wait_until


@pytest.fixture
def short_tmp_path():
    """pytest's own directories can exceed the length limit of a Unix socket's path."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def test_the_demo_runs_from_a_wheel_outside_the_checkout(tmp_path, short_tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-d", tmp_path], cwd=ROOT, check=True
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env" / "bin" / "python"]
    subprocess.run(
        [*pip, "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl")], check=True
    )
    # Reuse the installed dependencies. The checkout is not importable: .pth files don't chain.
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    result = subprocess.run(
        [tmp_path / "env" / "bin" / "oddsift", "demo", "--seconds", "2.5"],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(short_tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert re.search(r"[1-9][\d,]+ images/s +anomaly rate [1-9]\.\d%", result.stderr)
    assert int(re.search(r"Caught (\d+) of 140", result.stdout)[1]) > 85
    assert 5 < int(re.search(r"False alarms: (\d+) of 3,194", result.stdout)[1]) < 65
    with Image.open(tmp_path / "oddsift-demo.png") as contact_sheet:
        assert contact_sheet.convert("L").getextrema() == (0, 255)
    assert not list(short_tmp_path.glob("oddsift-*"))


def filter_running_pids(pids):
    output = subprocess.check_output(["ps", "-A", "-o", "pid=,stat="], text=True)
    rows = map(str.split, output.splitlines())
    return [pid for pid, state in rows if pid in pids and not state.startswith("Z")]


@pytest.mark.parametrize(
    ("signal_number", "stage", "child_count"),
    [
        (signal.SIGINT, "Review the outliers at", 3),
        (signal.SIGTERM, "training on", 1),
        pytest.param(
            signal.SIGKILL,
            "training on",
            1,
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"),
        ),
    ],
)
def test_an_interrupted_demo_leaves_no_child_process(
    short_tmp_path, signal_number, stage, child_count
):
    require_dependency(shutil.which("ps") and shutil.which("pgrep"), "ps and pgrep")
    with_web = child_count == 3
    with subprocess.Popen(
        [sys.executable, "-m", "oddsift_cli", "demo", *["--serve", "--port", "0"] * with_web],
        cwd=short_tmp_path,
        env={**os.environ, "TMPDIR": str(short_tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with SIGINT ignored, and subprocesses inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as demo:
        line = next(line for line in demo.stderr if stage in line)
        if with_web:
            wait_until(lambda: re.search(r"scan \d+ \(", fetch_url(line.split()[-1])))
        pids = subprocess.check_output(["pgrep", "-P", str(demo.pid)], text=True).split()
        assert len(filter_running_pids(pids)) == child_count
        demo.send_signal(signal_number)
        assert "Traceback" not in demo.stderr.read()
    assert demo.returncode != 0
    wait_until(lambda: not filter_running_pids(pids), timeout=2)
    if signal_number != signal.SIGKILL:
        assert not list(short_tmp_path.glob("oddsift-*/"))


def test_an_outdated_redis_gives_installation_instructions(tmp_path):
    (tmp_path / "redis-server").write_text("#!/bin/sh\necho Redis server v=6.0.16 sha=0")
    (tmp_path / "redis-server").chmod(0o700)
    assert "brew install redis" in run_oddsift("demo", status=1, env={"PATH": str(tmp_path)}).stderr
