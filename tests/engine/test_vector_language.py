"""The language that kernels are written in means what Python does, or refuses."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llvmlite import ir

from glasschat.engine.backends.cpu.jit import compiler
from glasschat.engine.backends.cpu.jit.isa import ISAS, choose_isa
from glasschat.engine.backends.cpu.jit.language import F32, I64, define
from glasschat.engine.backends.cpu.kernels.kernel import Kernel
from glasschat.engine.backends.cpu.kernels.rows import Combine
from glasschat.engine.backends.cpu.runtime.memory import address
from glasschat.engine.backends.cpu.runtime.stages import Call
from glasschat.weights.common.system.processor import Abi


@dataclass(frozen=True)
class Divide(Kernel):
    operands = ("result", "a", "b")

    def emit(self, isa, work):
        a = work.number("a")
        for n, divisor in enumerate((work.number("b"), 1, 8, 12)):
            work.array("result", I64)[2 * n] = a // divisor
            work.array("result", I64)[2 * n + 1] = a % divisor


@given(a=st.integers(-(2**40), 2**40), b=st.integers(1, 2**20))
def test_division_rounds_as_in_python(a, b):
    result = np.zeros((4, 2), np.int64)
    operands = np.array([(address(result), 0), (a, 0), (b, 0)])
    compiler.Entry(compiler.link([Divide()], choose_isa())[Divide()])(0, address(operands), 0, 1)
    assert result.tolist() == [list(divmod(a, divisor)) for divisor in (b, 1, 8, 12)]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda n, x: n == n, "use `equals`"),
        (lambda n, x: x != 0, "use `equals` or `differs`"),
        (lambda n, x: n in (0, 1), "use `equals`"),
        (lambda n, x: n > 0 and n < 5, "use `when`"),
        (lambda n, x: n / 2, "`fdiv` is not for i64"),
        (lambda n, x: n // -2, "positive divisor"),
        (lambda n, x: x % 2, "take an integer"),
        (lambda n, x: x >> 1, "`lshr` is not for float"),
        (lambda n, x: n * 0.5, "0.5 is no i64"),
    ],
)
def test_a_mistake_is_an_error(mistake, message):
    with pytest.raises(TypeError, match=message):
        define(ir.Module(), "kernel", 1, lambda n: mistake(n, n.convert("sitofp", F32)), Abi())


def test_a_call_must_name_its_kernels_operands():
    with pytest.raises(TypeError, match="takes"):
        Call(Divide(), result=0, a=1, c=2)


def test_the_manual_shows_what_the_compiler_makes():
    page = (Path(__file__).parents[2] / "docs/kernels.md").read_text()
    (isa,) = (isa for isa in ISAS if isa.name == "avx2")
    machine = compiler.target_machine(isa)
    assembly = machine.emit_assembly(compiler.lower(Combine(576, "add"), isa, machine, Abi()))
    shown = re.findall(r"^ +(\w+) ", page.split("```asm")[1].split("```")[0], re.MULTILINE)
    assert len(shown) > 5
    assert " ".join(shown) in " ".join(re.findall(r"^\t(\w+)", assembly, re.MULTILINE))
