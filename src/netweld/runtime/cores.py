"""The cores that this process may use, by its affinity and its control groups' quotas."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from numbers import Integral
from pathlib import Path

from netweld.errors import InputError

_CGROUPS, _MEMBERSHIPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _groups() -> Iterator[tuple[Path, tuple[str, ...]]]:
    """The folder of each group above this process, and the files with its quota and period."""
    for membership in os.fsdecode(_MEMBERSHIPS.read_bytes()).splitlines():
        _, controllers, group = membership.split(":", 2)
        files: tuple[str, ...]
        if not controllers:
            mounts, files = {"", "unified"}, ("cpu.max",)
        elif "cpu" in controllers.split(","):
            mounts, files = {"cpu", controllers}, ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        else:
            continue
        # A container may mount its own group as the root, which cuts off the start of the path.
        parts = Path(group).parts[1:]
        for mount in mounts:
            start = next(n for n in range(len(parts) + 1) if _is_group(_CGROUPS / mount, parts[n:]))
            for end in range(start, len(parts) + 1):
                yield Path(_CGROUPS, mount, *parts[start:end]), files


def _is_group(mount: Path, parts: tuple[str, ...]) -> bool:
    return not parts or mount.joinpath(*parts).is_dir()


def _quota() -> float:
    """The cores' worth of time that the strictest group allows."""
    share = math.inf
    with suppress(OSError):
        for folder, files in _groups():
            with suppress(OSError, ValueError):
                quota, period = " ".join((folder / name).read_text() for name in files).split()
                if quota.isdigit():
                    share = min(share, int(quota) / int(period))
    return share


def usable_cores() -> int:
    linux = sys.platform == "linux"
    cores = len(os.sched_getaffinity(0)) if linux else os.cpu_count() or 1
    return max(round(min(cores, _quota())), 1)


def thread_count(wanted: int | None) -> int:
    """Threads beyond the cores would only take turns, so they are not started."""
    is_number = isinstance(wanted, Integral) and not isinstance(wanted, bool)
    if wanted is not None and not (is_number and wanted >= 1):
        raise InputError(f"threads must be a whole number from 1 up, or None, not {wanted!r}")
    return usable_cores() if wanted is None else min(int(wanted), usable_cores())
