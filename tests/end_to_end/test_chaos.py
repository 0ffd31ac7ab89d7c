"""Runs `benchmarks.chaos` with fewer images and faults."""

import subprocess
import sys

from support import ROOT


def test_short_chaos_run_passes_audit(model_directory):
    options = ["--images", "100000", "--worker-kills", "8", "--redis-kills", "2"]
    options += ["--large-jobs", "2", "--large-job-images", "25000"]
    command = [sys.executable, "-m", "benchmarks.chaos", "--model", model_directory, *options]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stdout + result.stderr
    lines = (line.split(maxsplit=1) for line in result.stdout.splitlines())
    counts = {name: int(value.replace(",", "")) for value, name in lines}
    assert (counts["images"], counts["worker kills"], counts["Redis kills"]) == (150_000, 8, 2)
    assert counts["worker kills with claimed jobs"] > 0
    assert counts["runs of rq info"] > 0
