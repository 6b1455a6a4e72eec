"""The memory and cores that this process may use, which in a container are not the machine's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

lazy import psutil

from glasschat.weights.common.system.processor import performance_cores

MOST_THREADS = 16  # by default: a step is too short to be shared out further
FEWEST_THREADS = 4  # efficiency cores make up this many: two cores cannot keep memory busy
OVERHEAD = 200 << 20  # bytes that the engine needs besides its model
MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
VMSTAT = Path("/proc/vmstat")
# For cgroups 2 and then 1: the files of the limit and the use, and the prefix in memory.stat.
MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
OOM_FILES = ("memory.events", "memory.oom_control")
CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
# A file that is missing, or that says "max", sets no limit.
NO_LIMIT = (OSError, ValueError, LookupError)


def available_memory() -> int:
    return min([int(psutil.virtual_memory().available), *_memory_left()])


def free_memory() -> int:
    """What a model may take."""
    return available_memory() - OVERHEAD


def oom_kills() -> int:
    """Processes killed for lack of memory: in our control group, or else on the whole machine."""
    files = [group / name for group in _groups("memory") for name in OOM_FILES]
    for file in (*files, VMSTAT):
        with suppress(*NO_LIMIT):
            return int(_counters(file)["oom_kill"])
    return 0


def usable_cores() -> int:
    """Physical cores, since a second thread on a core adds no memory bandwidth.

    Efficiency cores are left out: each stage of a pass waits for its slowest thread.
    """
    limits = [MOST_THREADS, os.process_cpu_count() or 1, *_core_quotas()]
    if physical := psutil.cpu_count(logical=False):
        limits.append(physical)
    if performance := performance_cores():
        limits.append(max(performance, FEWEST_THREADS))
    return min(limits)


def _groups(controller: str) -> Iterator[Path]:
    """Our control group and those above it. A container sees its own as the root."""
    with suppress(*NO_LIMIT):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root = CGROUPS / controller if controllers else CGROUPS
                group = PurePosixPath(name.lstrip("/"))
                yield from (root / level for level in (group, *group.parents))


def _memory_left() -> Iterator[int]:
    for group in _groups("memory"):
        for limit_file, use_file, prefix in MEMORY_FILES:
            with suppress(*NO_LIMIT):
                limit = int((group / limit_file).read_text())
                used = int((group / use_file).read_text())
                yield limit - used + _file_cache(group, prefix)


def _counters(file: Path) -> dict[str, str]:
    return dict(map(str.split, file.read_text().splitlines()))


def _file_cache(group: Path, prefix: str) -> int:
    """It counts as used, and is given up on demand."""
    with suppress(*NO_LIMIT):
        counts = _counters(group / "memory.stat")
        return sum(int(counts.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
    return 0


def _core_quotas() -> Iterator[int]:
    for group in _groups("cpu"):
        for files in CPU_FILES:
            with suppress(*NO_LIMIT):
                numbers = " ".join((group / name).read_text() for name in files)
                quota, period = map(int, numbers.split())
                if quota > 0:
                    # Rounded down: threads that overrun the quota are all stopped together.
                    yield max(1, math.floor(quota / period))
