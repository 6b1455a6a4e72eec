"""Compiles a kernel once, keeps the machine code on disk, and links it into this process.

A kernel is one function and its constants, and names nothing outside itself. So its object file
is ELF on every system, and all that a system changes is in its `Abi`.
"""

import ctypes
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from threading import Lock
from typing import Any, Protocol

import llvmlite
from llvmlite import binding, ir

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import Value, define
from glasschat.weights import disk_cache
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.progress import Progress, Reporter, ignore_progress
from glasschat.weights.common.system import processor
from glasschat.weights.common.system.processor import Abi


class Kernel(Protocol):
    """Hashable, with a `repr` that tells it from every kernel that compiles to other code."""

    def entry(self, isa: Isa, table: Value, operands: Value, unit: Value, tokens: Value) -> None:
        """Emit the body of a function of four whole numbers."""


# macOS and Windows may overwrite x18 at any moment.
BASE_FEATURES = {"x86_64": (), "aarch64": ("reserve-x18",)}
Entry = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)  # a call through ctypes releases the GIL
_linked: dict[tuple[Kernel, Isa], int] = {}
_lock = Lock()


@cache
def _source_digest() -> str:
    """Any edit to any kernel's source makes all stored code stale."""
    backend = Path(__file__).parent.parent
    files = sorted(file for part in ("jit", "kernels") for file in (backend / part).glob("*.py"))
    return disk_cache.digest(*(file.read_bytes() for file in files), llvmlite.__version__)


def target_machine(isa: Isa) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    features = ",".join(f"+{name}" for name in (*BASE_FEATURES[isa.architecture], *isa.features))
    return binding.Target.from_triple(f"{isa.architecture}-unknown-none-elf").create_target_machine(
        features=features, opt=2, reloc="pic", codemodel="small"
    )


def lower(kernel: Kernel, isa: Isa, machine: Any, abi: Abi, name: str = "kernel") -> Any:
    """The kernel as an LLVM module, ready for the machine to emit."""
    module = ir.Module()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    define(module, name, 4, partial(kernel.entry, isa), abi)
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    # Kernels arrive vectorised and unrolled, so only the tidying passes are left to run.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(parsed, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    return parsed


@cache
def _linker(isa: Isa) -> Any:
    """It puts each object's code and constants in one mapping, whose code is then made executable.

    Code reaches its constants by a 32-bit offset. LLVM's own memory manager maps the two apart,
    and aborts if the weights have left no room between them, so this is llvmlite's (`use_lmm`).
    """
    try:
        binding.check_jit_execution()  # the linker would not notice, and a kernel would crash
    except OSError as error:
        raise UsageError(
            "This system's security settings forbid the code that the cpu backend compiles. "
            "Use --backend torch."
        ) from error
    return binding.create_mcjit_compiler(
        binding.parse_assembly(""), target_machine(isa), use_lmm=True
    )


def _load(code: bytes, isa: Isa, name: str) -> int:
    linker = _linker(isa)
    linker.add_object_file(binding.ObjectFileRef.from_data(code))
    linker.finalize_object()
    return int(linker.get_function_address(name))


def link(
    kernels: Iterable[Kernel], isa: Isa, report: Reporter = ignore_progress
) -> dict[Kernel, int]:
    """The address of each kernel's code, which stays valid for the life of the process."""
    wanted = list(dict.fromkeys(kernels))
    abi = processor.abi(isa.architecture)
    with _lock:
        for number, kernel in enumerate(wanted):
            if (kernel, isa) in _linked:
                continue
            name = disk_cache.digest(repr((kernel, isa, abi)))
            path = disk_cache.folder("kernels") / _source_digest() / name
            code = disk_cache.read(path)
            if code is None:
                report(Progress("Compiling for this CPU", number, len(wanted)))
                machine = target_machine(isa)
                code = machine.emit_object(lower(kernel, isa, machine, abi, name))
                disk_cache.write(path, code)
            _linked[kernel, isa] = _load(code, isa, name)
    return {kernel: _linked[kernel, isa] for kernel in wanted}
