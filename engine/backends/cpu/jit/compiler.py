"""Compiles a kernel once, keeps the machine code on disk, and links it into this process."""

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
from glasschat.weights.common.progress import Progress, Reporter, ignore_progress


class Kernel(Protocol):
    """Hashable, with a `repr` that tells it from every kernel that compiles to other code."""

    def entry(self, isa: Isa, table: Value, operands: Value, unit: Value, tokens: Value) -> None:
        """Emit the body of a function of four whole numbers."""


ENTRY = "kernel"
Entry = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)  # a call through ctypes releases the GIL
_linked: dict[tuple[Kernel, Isa], Any] = {}
_lock = Lock()


@cache
def _source_digest() -> str:
    """Any edit to any kernel's source makes all stored code stale."""
    backend = Path(__file__).parent.parent
    files = sorted(file for part in ("jit", "kernels") for file in (backend / part).glob("*.py"))
    return disk_cache.digest(*(file.read_bytes() for file in files), llvmlite.__version__)


def target_machine(isa: Isa, triple: str) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in isa.features)
    return binding.Target.from_triple(triple).create_target_machine(
        features=features, opt=2, reloc="pic", codemodel="small"
    )


def lower(kernel: Kernel, isa: Isa, machine: Any, name: str = ENTRY) -> Any:
    """The kernel as an LLVM module, ready for the machine to emit."""
    module = ir.Module()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    define(module, name, 4, partial(kernel.entry, isa))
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
def _linker() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.create_lljit_compiler()


def link(
    kernels: Iterable[Kernel], isa: Isa, report: Reporter = ignore_progress
) -> dict[Kernel, int]:
    """The address of each kernel's code, which stays valid for the life of the process."""
    wanted, triple = list(dict.fromkeys(kernels)), binding.get_process_triple()
    with _lock:
        for number, kernel in enumerate(wanted):
            if (kernel, isa) in _linked:
                continue
            name = disk_cache.digest(repr((kernel, isa, triple)))
            path = disk_cache.folder("kernels") / _source_digest() / name
            code = disk_cache.read(path)
            if code is None:
                report(Progress("Compiling for this CPU", number, len(wanted)))
                machine = target_machine(isa, triple)
                code = machine.emit_object(lower(kernel, isa, machine))
                disk_cache.write(path, code)
            library = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
            _linked[kernel, isa] = library.export_symbol(ENTRY).link(_linker(), name)
    return {kernel: _linked[kernel, isa][ENTRY] for kernel in wanted}
