"""Measures a command's wall time and peak resident memory."""

import shlex
import subprocess
import sys
from typing import NamedTuple

# A child inherits its parent's peak RSS, so a small intermediate process starts the command.
_LAUNCHER_PROGRAM = """import resource, subprocess, sys, tempfile, time
stderr = tempfile.TemporaryFile("w+", errors="replace")
start_time = time.perf_counter()
if status := subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=stderr):
    stderr.seek(0)
    sys.stderr.writelines(stderr.readlines()[-20:])
    sys.exit(status)
peak_rss = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
unit_bytes = 1 if sys.platform == "darwin" else 1024
print(time.perf_counter() - start_time, peak_rss * unit_bytes / 1e6)"""


class ResourceUsage(NamedTuple):
    seconds: float
    peak_mb: float


def measure_command(command):
    """If the command fails, print the end of its stderr and raise `CalledProcessError`."""
    command = list(map(str, command))
    launcher = [sys.executable, "-c", _LAUNCHER_PROGRAM]
    result = subprocess.run([*launcher, *command], stdout=subprocess.PIPE)
    if result.returncode:
        raise subprocess.CalledProcessError(result.returncode, shlex.join(command))
    return ResourceUsage(*map(float, result.stdout.split()))


def measure_oddsift(*arguments):
    return measure_command([sys.executable, "-m", "oddsift_cli", *arguments])
