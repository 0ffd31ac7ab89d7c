"""Process-wide settings of a worker."""

import pytest

from oddsift_worker.process import get_default_thread_count


@pytest.mark.parametrize(
    ("cgroup_files", "expected_count"),
    [
        ({}, 4),
        ({"cpu.max": "max 100000"}, 4),
        ({"cpu.max": "350000 100000"}, 3),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
    ],
)
def test_default_thread_count_follows_the_cgroup_cpu_quota(
    tmp_path, monkeypatch, cgroup_files, expected_count
):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in cgroup_files.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert get_default_thread_count(tmp_path) == expected_count
