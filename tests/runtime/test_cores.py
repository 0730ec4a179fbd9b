import os

import pytest

from netweld.runtime import cores


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


def test_threads_beyond_the_cores_are_not_started():
    assert cores.thread_count(10_000) == cores.thread_count(None) <= len(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        (None, {}, 64),
        ("0::/", {"cpu.max": "max 100000\n"}, 64),
        ("0::/", {"cpu.max": "400000 100000\n"}, 4),
        ("0::/", {"cpu.max": "10000 100000\n"}, 1),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "500000 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/c/cpu.max": "100000 100000"}, 64),
        ("3:cpu:/", v1("cpu", 300000), 3),
        ("3:cpu:/", v1("cpu", -1), 64),
        ("3:cpu,cpuacct:/a/b\n0::/", v1("cpu", -1) | v1("cpu/a/b", 300000), 3),
        ("3:cpu,cpuacct:/a/b", v1("cpu,cpuacct/a", 200000) | v1("cpu,cpuacct/a/b", -1), 2),
        ("4:cpuset:/c\n3:cpu:/a:b", v1("cpu/c", 100000) | v1("cpu/a:b", 500000), 5),
        # A container sees the host's path, but its own group is mounted as the root.
        ("3:cpu:/docker/id", v1("cpu", 300000), 3),
        ("3:cpu:/docker/id/job", v1("cpu", 300000) | v1("cpu/job", 200000), 2),
    ],
)
def test_the_strictest_quota_limits_the_threads(
    tmp_path, monkeypatch, memberships, files, expected
):
    for name, text in (files | ({"memberships": memberships} if memberships else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    assert cores.thread_count(None) == cores.thread_count(1000) == expected
