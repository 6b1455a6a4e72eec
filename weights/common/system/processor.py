"""What the operating system says of the processor, and what it asks of code that runs on it."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Linux
DEVICES = Path("/sys/devices")
AT_HWCAP = 16
HWCAP_ASIMDDP = 1 << 20
EFFICIENCY_CAPACITY = 0.6  # of the fastest core's, at most
# Windows
PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE = 43
RELATION_PROCESSOR_CORE = 0
CORE_RECORD = struct.Struct("<4xIxB")  # of SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX: size, class


@dataclass(frozen=True)
class Abi:
    """The rules for a compiled function, where systems differ."""

    calling_convention: str = ""  # as LLVM names it; by default, that of Linux and macOS
    probes_stack: bool = False  # Windows grows a stack only if each page is touched in turn


def abi(architecture: str, system: str = sys.platform) -> Abi:
    if system != "win32":
        return Abi()
    return Abi("win64cc" if architecture == "x86_64" else "", probes_stack=True)


def _system_library() -> Any:
    return ctypes.CDLL("kernel32" if sys.platform == "win32" else None)


def yield_address() -> int:
    """Of the function, without arguments, that offers this core to another thread."""
    function = _system_library()["SwitchToThread" if sys.platform == "win32" else "sched_yield"]
    return ctypes.c_size_t.from_buffer(function).value


def has_arm_dot_product() -> bool:
    """Only to be asked on Arm: Linux gives the same bit another meaning elsewhere."""
    if sys.platform == "win32":
        is_present = _system_library().IsProcessorFeaturePresent
        return bool(is_present(PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE))
    if sys.platform == "darwin":
        return bool(_sysctl_number("hw.optional.arm.FEAT_DotProd"))
    if sys.platform == "linux":
        return bool(_system_library().getauxval(ctypes.c_ulong(AT_HWCAP)) & HWCAP_ASIMDDP)
    return False


def performance_cores() -> int | None:
    """The physical cores that are not efficiency cores, or None unless there are both kinds.

    On a chip with three kinds of core, only the slowest are efficiency cores.
    """
    is_efficiency = []
    if sys.platform == "win32":
        is_efficiency = _windows_cores()
    elif sys.platform == "darwin":
        is_efficiency = _apple_cores()
    elif sys.platform == "linux":
        is_efficiency = _linux_cores(os.sched_getaffinity(0))
    return is_efficiency.count(False) if len(set(is_efficiency)) == 2 else None


def _sysctl(name: str) -> bytes:
    """Empty if this version of macOS has no such value."""
    value = ctypes.create_string_buffer(64)
    size = ctypes.c_size_t(len(value))
    read = _system_library().sysctlbyname
    failed = read(name.encode(), value, ctypes.pointer(size), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: size.value]


def _sysctl_number(name: str) -> int:
    return int.from_bytes(_sysctl(name), sys.byteorder)


def _apple_cores() -> list[bool]:
    """By name, since the slower of two levels may be called "Performance"."""
    cores = []
    for level in range(_sysctl_number("hw.nperflevels")):
        is_efficiency = _sysctl(f"hw.perflevel{level}.name").startswith(b"Efficiency")
        cores += [is_efficiency] * _sysctl_number(f"hw.perflevel{level}.physicalcpu")
    return cores


def _windows_cores() -> list[bool]:
    describe = _system_library().GetLogicalProcessorInformationEx
    size = ctypes.c_uint32(0)
    describe(RELATION_PROCESSOR_CORE, None, ctypes.pointer(size))  # fails, and sets the size
    records = ctypes.create_string_buffer(size.value)
    if not describe(RELATION_PROCESSOR_CORE, records, ctypes.pointer(size)):
        return []
    classes = list(_efficiency_classes(records.raw[: size.value]))
    return [own == min(classes) for own in classes]


def _efficiency_classes(records: bytes) -> Iterator[int]:
    """Each core's. A faster core has a higher class."""
    while records:
        size, efficiency_class = CORE_RECORD.unpack_from(records)
        yield efficiency_class
        records = records[size:]


def _linux_cores(cpus: set[int]) -> list[bool]:
    try:
        efficiency_cpus = _linux_efficiency_cpus(cpus)
        by_core = {_cpu_file(cpu, "topology/core_cpus_list"): cpu for cpu in cpus}
    except OSError, ValueError:  # cores that are alike need not be described
        return []
    return [cpu in efficiency_cpus for cpu in by_core.values()]


def _linux_efficiency_cpus(cpus: set[int]) -> set[int]:
    intel_performance_cpus = DEVICES / "cpu_core/cpus"
    if intel_performance_cpus.exists():
        return cpus - set(_cpu_list(intel_performance_cpus.read_text(encoding="ascii")))
    capacities = {cpu: int(_cpu_file(cpu, "cpu_capacity")) for cpu in cpus}
    # The slowest, and only if far slower: cores of one kind can differ in their top frequency.
    limit = min(*capacities.values(), EFFICIENCY_CAPACITY * max(capacities.values()))
    return {cpu for cpu, capacity in capacities.items() if capacity <= limit}


def _cpu_file(cpu: int, name: str) -> str:
    return (DEVICES / f"system/cpu/cpu{cpu}" / name).read_text(encoding="ascii")


def _cpu_list(text: str) -> Iterator[int]:
    """The numbers in a list such as `0-3,8`."""
    for span in text.split(","):
        first, _, last = span.partition("-")
        yield from range(int(first), int(last or first) + 1)
