"""Defaults that depend on the machine: a container's limits, kinds of core, and GPUs."""

import ctypes
import os
import platform
import struct
import sys
from types import SimpleNamespace

import psutil
import pytest

from glasschat.engine import CheckpointError, load, machine
from glasschat.weights.common.system import processor

MB = 1 << 20
STAT = "{0}active_file {1}\n{0}inactive_file {1}\n{0}shmem 77\n"
# Each leaves 600 MB and two and a half cores, with the limits above our own group.
LAYOUTS = {
    "0::/pod/app": {
        "pod/memory.max": 1000 * MB,
        "pod/memory.current": 500 * MB,
        "pod/memory.stat": STAT.format("", 50 * MB),
        "pod/cpu.max": "250000 100000",
        "pod/app/memory.max": "max",
        "pod/app/memory.current": 1,
        "pod/app/cpu.max": "max 100000",
    },
    "4:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f\n2:cpuset:/": {
        "memory/memory.limit_in_bytes": 1000 * MB,
        "memory/memory.usage_in_bytes": 500 * MB,
        "memory/memory.stat": STAT.format("total_", 50 * MB),
        "cpu/cpu.cfs_quota_us": 250000,
        "cpu/cpu.cfs_period_us": 100000,
        "cpu/docker/cpu.cfs_quota_us": -1,
        "cpu/docker/cpu.cfs_period_us": 100000,
    },
}


@pytest.fixture
def container(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 12)
    monkeypatch.setattr(machine, "performance_cores", lambda: None)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 6)
    monkeypatch.setattr(machine, "CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")

    def enter(membership, files):
        machine.MEMBERSHIP.write_text(membership + "\n")
        for name, content in files.items():
            (machine.CGROUPS / name).parent.mkdir(parents=True, exist_ok=True)
            (machine.CGROUPS / name).write_text(f"{content}".rstrip() + "\n")

    return enter


@pytest.mark.parametrize("membership", LAYOUTS, ids=["cgroups 2", "cgroups 1"])
def test_a_containers_limits_bind(container, membership):
    assert (machine.usable_cores(), machine.available_memory() > 600 * MB) == (6, True)
    container(membership, LAYOUTS[membership])
    assert (machine.usable_cores(), machine.available_memory()) == (2, 600 * MB)


@pytest.mark.parametrize("options", [{}, {"backend": "torch"}, {"device": "mps"}])
def test_a_model_too_large_for_the_container_is_refused(container, folder, options):
    container("0::/", {"memory.max": 100 * MB, "memory.current": 0})
    with pytest.raises(CheckpointError, match="is free"):
        load(folder, **options)


def test_no_gpu_is_taken_unasked(folder, monkeypatch):
    import torch

    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    assert load(folder).info.backend == "cpu"
    assert load(folder, backend="torch").backend._device.type == "cpu"


@pytest.fixture
def threads_on(tmp_path, monkeypatch):
    """The default on a system with so many cores, whose C library has the given functions."""
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "none")
    monkeypatch.setattr(processor, "DEVICES", tmp_path)

    def count(system, cores, cpus, **functions):
        pretend(monkeypatch, system, **functions)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus), raising=False)
        monkeypatch.setattr(os, "process_cpu_count", lambda: len(cpus))
        monkeypatch.setattr(psutil, "cpu_count", lambda logical: cores)
        return machine.usable_cores()

    return count


def pretend(monkeypatch, system, **functions):
    monkeypatch.setattr(processor, "sys", SimpleNamespace(platform=system, byteorder=sys.byteorder))
    monkeypatch.setattr(processor, "_system_library", lambda: SimpleNamespace(**functions))


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"{content}\n")


@pytest.mark.parametrize(
    ("capacities", "expected"),
    [
        pytest.param([414] * 4 + [1024] * 4, 4, id="big and little"),
        pytest.param([280] * 3 + [855] * 4 + [1024], 5, id="three kinds"),
        pytest.param([160] * 4 + [498] * 3 + [1024] * 2, 5, id="a slow middle kind"),
        pytest.param([381] * 4 + [1024] * 2, 4, id="only two big"),
        pytest.param([850] * 8 + [1024] * 4, 12, id="one kind at two frequencies"),
        pytest.param([1024] * 8, 8, id="alike"),
    ],
)
def test_linux_on_arm_leaves_out_little_cores(threads_on, tmp_path, capacities, expected):
    for cpu, capacity in enumerate(capacities):
        write(tmp_path / f"system/cpu/cpu{cpu}/cpu_capacity", capacity)
        write(tmp_path / f"system/cpu/cpu{cpu}/topology/core_cpus_list", cpu)
    assert threads_on("linux", len(capacities), range(len(capacities))) == expected


@pytest.mark.parametrize(
    ("performance", "allowed", "expected"),
    [
        pytest.param(6, range(20), 6, id="all"),
        pytest.param(2, range(12), 4, id="only two performance cores"),
        pytest.param(6, range(2, 20), 5, id="one is not allowed"),
        pytest.param(6, range(12, 20), 8, id="only efficiency cores are allowed"),
        pytest.param(6, [0, 19], 2, id="two are allowed"),
    ],
)
def test_linux_on_intel_leaves_out_efficiency_cores(
    threads_on, tmp_path, performance, allowed, expected
):
    """Each performance core has two threads, and eight efficiency cores follow."""
    write(tmp_path / "cpu_core/cpus", f"0,1-{2 * performance - 1}")
    for cpu in range(2 * performance + 8):
        siblings = f"{cpu & ~1}-{cpu | 1}" if cpu < 2 * performance else cpu
        write(tmp_path / f"system/cpu/cpu{cpu}/topology/core_cpus_list", siblings)
    assert threads_on("linux", performance + 8, allowed) == expected


def test_cores_that_linux_does_not_describe_are_all_used(threads_on):
    assert threads_on("linux", 8, range(16)) == 8


def sysctl_of(values):
    def sysctlbyname(name, buffer, size, new_value, new_size):
        if (value := values.get(name.decode())) is None:
            return -1
        content = value.encode() + b"\0" if isinstance(value, str) else struct.pack("i", value)
        buffer[: len(content)] = content
        size.contents.value = len(content)
        return 0

    return sysctlbyname


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ({"Performance": 8, "Efficiency": 4}, 8),
        ({"Performance": 2, "Efficiency": 4}, 4),
        ({"Super": 5, "Performance": 10}, 15),
        ({"Super": 2, "Performance": 4, "Efficiency": 6}, 6),
        ({"Standard": 6}, 6),
    ],
)
def test_macos_leaves_out_efficiency_cores(threads_on, levels, expected):
    values = {"hw.nperflevels": len(levels)}
    for level, (name, count) in enumerate(levels.items()):
        values[f"hw.perflevel{level}.name"] = name
        values[f"hw.perflevel{level}.physicalcpu"] = count
    cores = sum(levels.values())
    assert threads_on("darwin", cores, range(cores), sysctlbyname=sysctl_of(values)) == expected


@pytest.mark.parametrize(
    ("classes", "expected"),
    [([1] * 6 + [0] * 8, 6), ([2] * 4 + [1] * 4 + [0] * 2, 8), ([0] * 10, 10)],
)
def test_windows_leaves_out_the_lowest_class_of_core(threads_on, classes, expected):
    # The relationship, the size, the flags, the class, and one group's mask.
    records = b"".join(struct.pack("<IIBB20xHQ8x", 0, 48, 1, own, 1, 3) for own in classes)

    def describe(relationship, buffer, size):
        fits = size.contents.value >= len(records)
        size.contents.value = len(records)
        if fits:
            buffer.raw = records
        return fits

    cores = len(classes)
    threads = threads_on("win32", cores, range(cores), GetLogicalProcessorInformationEx=describe)
    assert threads == expected


@pytest.mark.parametrize("value", [1, 0, None])
def test_macos_is_asked_for_the_dot_product(monkeypatch, value):
    pretend(monkeypatch, "darwin", sysctlbyname=sysctl_of({"hw.optional.arm.FEAT_DotProd": value}))
    assert processor.has_arm_dot_product() == bool(value)


@pytest.mark.skipif(sys.platform != "win32", reason="it asks Windows itself")
def test_windows_describes_each_core():
    assert len(processor._windows_cores()) == psutil.cpu_count(logical=False)


def test_the_function_that_yields_can_be_called():
    assert ctypes.CFUNCTYPE(ctypes.c_int)(processor.yield_address())() in (0, 1)
