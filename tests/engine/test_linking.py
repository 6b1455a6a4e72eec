"""Object code: it needs nothing from outside, and links wherever there is room for it."""

import inspect
import pkgutil
import re
import struct
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from llvmlite import binding

from glasschat.engine.backends.cpu import kernels
from glasschat.engine.backends.cpu.jit import compiler
from glasschat.engine.backends.cpu.jit.isa import ISAS
from glasschat.engine.backends.cpu.kernels import attention, recurrent, routing, rows, scheduler
from glasschat.engine.backends.cpu.kernels.block_inputs import QuantiseBlocks
from glasschat.engine.backends.cpu.kernels.cache_blocks import Heads, Store, cache_type
from glasschat.engine.backends.cpu.kernels.encoder_attention import AttendWithin, MergeWithin
from glasschat.engine.backends.cpu.kernels.formats import FloatFormat
from glasschat.engine.backends.cpu.kernels.kernel import Kernel
from glasschat.engine.backends.cpu.kernels.linear import ExpertLinear, Layout, Linear
from glasschat.engine.backends.cpu.kernels.quantise import Quantise
from glasschat.engine.backends.cpu.kernels.repack import Repack
from glasschat.engine.backends.cpu.kernels.rounding import RoundStrips
from glasschat.engine.backends.cpu.kernels.scaled_format import ScaledFormat
from glasschat.engine.backends.cpu.quantise.block_types import BLOCK_TYPES
from glasschat.weights.common.system.processor import abi
from glasschat.weights.layers import DeltaNet

ROUNDED = Layout(ScaledFormat(7), 72, 16)
DOT_INSTRUCTIONS = {
    "avx512-vnni": "vpdpbusd",
    "avx-vnni": "{vex}\tvpdpbusd",
    "avx2": "vpmaddubsw",
    "arm-dot": "sdot",
}
# Windows changes only how a function begins and ends, which an architecture's sets share.
TARGETS = [(isa, "linux") for isa in ISAS]
TARGETS += [(isa, "win32") for isa in ISAS if isa.name in ("avx2", "arm-dot")]
ELF_SYMBOL = struct.Struct("<I2xH16x")  # where its name starts, and its section or 0
# What is loaded must be code or constants. The rest is only read by the linker.
SECTIONS = rb"|\.text|\.rodata[.\w]*|\.rela\.text|\.note\.GNU-stack|\.symtab|\.strtab"


def one_of_each_kernel(isa):
    heads = Heads(4, 2, 24, cache_type(isa, "q8"))
    four_bits = Layout(ScaledFormat(4), 64, 16)
    blocks = BLOCK_TYPES["IQ4_XS"].format
    return [
        Linear(ROUNDED, biased=True),
        Linear(four_bits, biased=True),
        Linear(Layout(FloatFormat("BF16"), 72), biased=True),
        Linear(Layout(FloatFormat("F16"), 72), biased=True),
        Linear(Layout(blocks, 256), biased=True),
        ExpertLinear(ROUNDED, biased=True, height=72, choices_per_input=2),
        Quantise(ROUNDED),
        Quantise(four_bits),
        QuantiseBlocks(blocks, 8),
        Repack(),
        RoundStrips(ROUNDED.format),
        Store(heads),
        attention.Attend(heads, 0.2, 16, 30.0, probed=True),
        attention.Merge(heads, has_sinks=True),
        AttendWithin(heads, 0.2, None, None, probed=False, bias_span=8),
        MergeWithin(heads, has_sinks=False),
        routing.Route(20, 2, normalised=True),
        routing.SortByExpert(20, 2),
        routing.TakeByExpert(2),
        routing.WeightedSum(72, 2),
        recurrent.Convolve(72, 4),
        recurrent.DeltaRule(DeltaNet(2, 4, 16, 32, 4)),
        rows.Activate(72, "gelu"),
        rows.Clamp(72, -7.0, 7.0),
        rows.Combine(72, "add"),
        rows.Norm(72, 72, True, 1e-5),
        rows.Rotate(48, 24, 6),
        rows.SoftCap(72, 30.0),
        rows.TakeRows(72),
        scheduler.RunPass(),
        scheduler.JoinPasses(),
    ]


def test_no_kernel_is_left_out():
    modules = pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}.")
    classes = {
        kind
        for module in modules
        for _, kind in inspect.getmembers(import_module(module.name), inspect.isclass)
        if issubclass(kind, Kernel) and not inspect.isabstract(kind)
    }
    assert classes == {type(kernel) for kernel in one_of_each_kernel(ISAS[0])}


def sections_of(code):
    file = binding.ObjectFileRef.from_data(code)
    return {section.name() or b"": section.data() for section in file.sections()}


def undefined_symbols(sections):
    _, *symbols = ELF_SYMBOL.iter_unpack(sections[b".symtab"])
    names = sections[b".strtab"]
    return [names[start:].split(b"\0")[0] for start, section in symbols if not section]


@pytest.mark.parametrize(
    ("isa", "system"), TARGETS, ids=lambda value: getattr(value, "name", value)
)
def test_no_kernel_needs_anything_from_outside(isa, system):
    """Such as `memset`, `fmaf` or `__chkstk`, which LLVM calls where it sees fit."""
    machine = compiler.target_machine(isa)
    for kernel in one_of_each_kernel(isa):
        module = compiler.lower(kernel, isa, machine, abi(isa.architecture, system))
        sections = sections_of(machine.emit_object(module))
        assert undefined_symbols(sections) == [], kernel
        assert all(re.fullmatch(SECTIONS, name) for name in sections), kernel


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_macos_runs_the_same_code_as_linux(architecture):
    assert abi(architecture, "darwin") == abi(architecture, "linux")


def listing(kernel, isa, system):
    machine = compiler.target_machine(isa)
    module = compiler.lower(kernel, isa, machine, abi(isa.architecture, system))
    return machine.emit_assembly(module)


@pytest.mark.parametrize("isa", ISAS, ids=lambda isa: isa.name)
def test_a_product_has_its_instruction_and_keeps_to_the_rules_of_windows(isa):
    assembly = listing(Linear(ROUNDED, biased=True), isa, "win32")
    assert DOT_INSTRUCTIONS.get(isa.name, "mul") in assembly
    if isa.architecture == "x86_64":
        assert re.search(r"subq\t\$4096, %rsp\n\tmovq\t\$0, \(%rsp\)", assembly)
        assert re.search(r"mov(aps|dqa)\t%xmm6, -?\d+\(%rbp\)", assembly)  # the caller's
    else:
        assert re.search(r"sub\tsp, sp, #1, lsl #12\n(.*\n){0,3}\t(str|ldr)\txzr, \[sp\]", assembly)


@pytest.mark.parametrize("isa", ISAS[-2:], ids=lambda isa: isa.name)
def test_arm_code_leaves_the_systems_register_alone(isa):
    assembly = listing(scheduler.RunPass(), isa, "darwin")
    assert re.search(r"\bx19\b", assembly)
    assert not re.search(r"\b[wx]18\b", assembly)


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on where Linux puts a mapping")
def test_kernels_run_when_free_addresses_are_far_apart():
    script = Path(__file__).with_name("crowded_addresses.py")
    subprocess.run([sys.executable, script], check=True)


FORBIDDEN = """
import ctypes, sys
from glasschat.engine import UsageError, load
PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (REFUSE_EXEC_GAIN, 0, 0, 0))):
    sys.exit()
try:
    load(sys.argv[1], backend="cpu")
    print("loaded")
except UsageError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it uses a setting of Linux")
def test_a_system_that_forbids_compiled_code_is_named_as_the_cause(folder):
    said = subprocess.check_output([sys.executable, "-c", FORBIDDEN, folder], text=True)
    if not said:
        pytest.skip("the setting came with Linux 6.3")
    assert "security settings forbid" in said
