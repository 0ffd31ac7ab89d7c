"""Unit tests start no process, which keeps the whole tier under 30 seconds."""

import multiprocessing
import os
import subprocess

import pytest


@pytest.fixture(autouse=True)
def forbid_processes(monkeypatch):
    def fail_test(*_arguments, **_options):
        pytest.fail("a unit test started a process: move it to integration/ or end_to_end/")

    monkeypatch.setattr(subprocess.Popen, "_execute_child", fail_test)
    monkeypatch.setattr(os, "fork", fail_test)
    monkeypatch.setattr(multiprocessing.process.BaseProcess, "start", fail_test)
