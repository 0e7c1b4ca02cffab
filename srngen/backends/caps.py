"""The caps on this process's memory and processors: those of its cgroups, and its resource limits.

A cap may stand on any cgroup from the process's own up to the root, as under systemd or Slurm. The libraries
that read them, such as loky, look at the root alone.
"""

import math
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# Each file that holds a cap, and the one that holds the use: in cgroup v2, and then in v1.
_MEMORY_FILES = {
    "memory.max": "memory.current",
    "memory.high": "memory.current",
    "memory.limit_in_bytes": "memory.usage_in_bytes",
}
# For no cap, v1 gives about 2 ** 63.
_UNCAPPED = 2**62


def free_memory() -> int:
    """The bytes that the machine has available, or fewer under a cap."""
    import psutil

    _memory_caps.cache_clear()
    return int(max(min(psutil.virtual_memory().available, room_under_caps()), 0))


def room_under_caps() -> float:
    """Infinite, and quick to find, where there is no cap."""
    if sys.platform != "linux":
        return math.inf
    import resource

    room = min(map(_room_in_cgroup, _memory_caps()), default=math.inf)
    for kind, used in (resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data"):
        if (cap := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            import psutil

            room = min(room, cap - getattr(psutil.Process().memory_info(), used))
    return room


@cache
def processor_quota() -> float:
    """The processors' worth of time that this process may use, rounded up."""
    quotas = [math.inf]
    for folder in _cgroups("cpu"):
        with suppress(ValueError):
            quota, period = map(int, _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
            quotas += [math.ceil(quota / period)] * (quota > 0)
    return min(quotas)


@cache
def _memory_caps() -> list[Path]:
    """The files that held a cap when the free memory was last asked for."""
    return [file for file in _memory_files() if _number(file) < _UNCAPPED]


@cache
def _memory_files() -> list[Path]:
    return [file for x in _cgroups("memory") for name in _MEMORY_FILES if os.path.exists(file := x / name)]


def _room_in_cgroup(cap: Path) -> float:
    words = _words(cap.parent, "memory.stat")
    counts = dict(zip(words[::2], words[1::2], strict=True))
    # The use includes cached files, which give way to an allocation.
    cached = sum(int(counts.get(f"total_{x}", counts.get(x, 0))) for x in ("active_file", "inactive_file"))
    return _number(cap) - sum(map(int, _words(cap.parent, _MEMORY_FILES[cap.name]))) + cached


def _cgroups(controller: str) -> list[Path]:
    """This process's folder and all above it. A container sees only the top ones."""
    folders = {}
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for name in controllers.split(","):
            folders[name] = [CGROUPS / name / each for each in (own, *own.parents)]
    # The line of v2 names no controller.
    return folders.get(controller, folders.get("", []))


def _number(file: Path) -> float:
    text = _text(file).strip()
    return int(text) if text.isdecimal() else math.inf


def _words(folder: Path, *names: str) -> list[str]:
    return [word for name in names for word in _text(folder / name).split()]


def _text(file: Path) -> str:
    try:
        return file.read_bytes().decode(errors="surrogateescape")
    except OSError:
        return ""
