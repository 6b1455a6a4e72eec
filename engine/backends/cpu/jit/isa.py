"""Instruction sets: the few operations that differ from one CPU to the next."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice

from llvmlite import binding

from glasschat.engine.backends.cpu.jit import avx2
from glasschat.engine.backends.cpu.jit.language import (
    F16,
    F32,
    I8,
    I16,
    I32,
    LANES,
    VOID,
    Operand,
    Pointer,
    Value,
    constant,
    constants,
    intrinsic,
    select,
    splat,
)
from glasschat.engine.backends.cpu.jit.registers import joined, split
from glasschat.weights.common.errors import UsageError
from glasschat.weights.common.system.processor import has_arm_dot_product

# Each adds to every 32-bit lane of `total` the four products of its bytes in `weights` and
# `inputs`. Inputs are signed. Weights of up to 7 bits read the same signed or not.
Dot = Callable[[Value, Value, Value], Value]


def _dot_vnni(total: Value, weights: Value, inputs: Value) -> Value:
    name = f"llvm.x86.avx512.vpdpbusd.{total.lanes * 32}"
    return intrinsic(name, total.raw.type, total, weights.bits_as(I8), inputs.bits_as(I8))


def _dot_arm(total: Value, weights: Value, inputs: Value) -> Value:
    name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
    return intrinsic(name, total.raw.type, total, weights.bits_as(I8), inputs.bits_as(I8))


def _dot_portable(total: Value, weights: Value, inputs: Value) -> Value:
    w, x = weights.bits_as(I16), inputs.bits_as(I16)
    even = (w << 8).signed_shift(8) * (x << 8).signed_shift(8)
    pairs = (even + w.signed_shift(8) * x.signed_shift(8)).bits_as(I32)
    return total + (pairs << 16).signed_shift(16) + pairs.signed_shift(16)


# By the 32-bit lanes in a register: what looks bytes up in a table of 16.
BYTE_SHUFFLES = {
    16: "llvm.x86.avx512.pshuf.b.512",
    8: "llvm.x86.avx2.pshuf.b",
    4: "llvm.aarch64.neon.tbl1.v16i8",
}
SHORT_DOTS = {16: "llvm.x86.avx512.pmaddw.d.512", 8: "llvm.x86.avx2.pmadd.wd"}


@dataclass(frozen=True)
class Isa:
    name: str
    architecture: str = field(repr=False)
    features: tuple[str, ...] = field(repr=False)
    register_lanes: int = field(repr=False)
    # How many 16-lane running sums fit in registers beside their operands.
    float_sums: int = field(repr=False)
    integer_sums: int = field(repr=False)
    register_dot: Dot = field(repr=False)
    # How many registers' worth of rows can have a whole step of codes in registers at once.
    held_steps: int = field(default=1, repr=False)
    adds_pairs: bool = field(default=False, repr=False)  # to 16 bits first: see `avx2.py`
    signed_weights: bool = field(default=False, repr=False)
    prefetch_bytes: int = field(default=512, repr=False)  # how far ahead, in each stream

    @property
    def has_half_and_fma(self) -> bool:
        return self.architecture == "aarch64" or "fma" in self.features

    @property
    def multiplies_shorts(self) -> bool:
        return "avx2" in self.features

    def short_dot(self, a: Value, b: Value) -> Value:
        """Each 32-bit lane gets the two products of its 16-bit integers, added up."""
        name = SHORT_DOTS[self.register_lanes]
        parts = zip(*(split(vector, self.register_lanes) for vector in (a, b)), strict=True)
        return joined(
            [intrinsic(name, x.raw.type, x.bits_as(I16), y.bits_as(I16)) for x, y in parts]
        )

    def code_shift(self, bits: int) -> int:
        """What `dot` takes off each code: without an unsigned product, whole bytes go signed."""
        return 128 if bits == 8 and self.signed_weights else 0

    def pairs_can_overflow(self, bits: int) -> bool:
        """If so, each pair of inputs must be scaled to add up to no more than a byte holds."""
        return bits == 8 and self.adds_pairs

    def dot(self, bits: int, total: Value, codes: Value, inputs: Value) -> Value:
        if self.code_shift(bits):
            codes ^= 0x80808080
        parts = (split(vector, self.register_lanes) for vector in (total, codes, inputs))
        return joined(list(map(self.register_dot, *parts, strict=True)))

    def zero_term(self, bits: int, zero: int, inputs: Value) -> Value:
        """What `dots` starts from, to take `zero` off each code that meets these inputs."""
        terms = inputs * (self.code_shift(bits) - zero)
        return avx2.zero_term(bits, terms) if self.adds_pairs else terms.sum()

    def dots(
        self,
        bits: int,
        codes: Iterator[Value],
        rows: Sequence[Pointer],
        words: int,
        zero_terms: list[Value] | None,
    ) -> list[Value]:
        """The next `words` vectors of codes, times as many words of each row."""
        if self.adds_pairs:
            return avx2.dots(bits, codes, rows, words, zero_terms)
        totals = zero_terms or [splat(I32, 0)] * len(rows)
        for word, vector in enumerate(islice(codes, words)):
            inputs = (row[word].broadcast() for row in rows)
            totals = [self.dot(bits, t, vector, x) for t, x in zip(totals, inputs, strict=True)]
        return totals

    def as_factors(self, factors: Value) -> Value:
        """As `scaled_dot` takes them."""
        return factors * 0x10001 if self.adds_pairs else factors

    def scaled_dot(
        self, codes: Sequence[Value], zero_term: Value, inputs: Iterator[Value], factors: Value
    ) -> Value:
        """factors · Σ (code - zero) · input, for one register's rows and codes below 8 bits."""
        if self.adds_pairs:
            return avx2.scaled_dot(codes, zero_term, inputs, factors)
        total = zero_term
        for weights, values in zip(codes, inputs, strict=True):
            total = self.register_dot(total, weights, values)
        return total * factors

    def look_up(self, table: Sequence[int], codes: Value) -> Value:
        """Replace each byte, which is below 16, by that entry of a table of bytes."""
        if self.register_dot is _dot_portable:
            indices = codes.bits_as(I8)
            found = indices.like(0)
            for number, entry in enumerate(table):
                found = select(indices.equals(number), indices.like(entry), found)
            return found.bits_as(I32)
        entries = constants(I8, [*table] * (self.register_lanes // 4))
        shuffle = partial(intrinsic, BYTE_SHUFFLES[self.register_lanes], entries.raw.type, entries)
        return joined(
            [shuffle(part.bits_as(I8)).bits_as(I32) for part in split(codes, self.register_lanes)]
        )

    def multiply_add(self, total: Operand, a: Value, b: Operand) -> Value:
        if not self.has_half_and_fma:
            return a * b + total
        return intrinsic(f"llvm.fma.v{LANES}f32", a.raw.type, a, a.like(b), a.like(total))

    def widen_half(self, bits: Value) -> Value:
        if self.has_half_and_fma:
            return bits.bits_as(F16).convert("fpext", F32)
        wide = bits.convert("zext", I32)
        moved = (wide & 0x7FFF) << 13
        finite = (moved.bits_as(F32) * 2.0**112).bits_as(I32)
        magnitude = select(moved < 0x0F800000, finite, moved | 0x7F800000)
        return (magnitude | (wide & 0x8000) << 16).bits_as(F32)

    def pause(self) -> None:
        """Tell the core that it is waiting in a loop."""
        if self.architecture == "aarch64":
            intrinsic("llvm.aarch64.hint", VOID, constant(I32, 1))
        else:
            intrinsic("llvm.x86.sse2.pause", VOID)


_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")
# Fastest first.
ISAS = (
    Isa("avx512-vnni", "x86_64", _AVX512, 16, 24, 24, _dot_vnni, held_steps=2, prefetch_bytes=1536),
    Isa("avx-vnni", "x86_64", (*_AVX2, "avxvnni"), 8, 6, 4, _dot_vnni),
    Isa("avx2", "x86_64", _AVX2, 8, 6, 6, avx2.dot, adds_pairs=True),
    Isa("portable", "x86_64", (), 16, 2, 2, _dot_portable, signed_weights=True),
    Isa("arm-dot", "aarch64", ("dotprod",), 4, 6, 4, _dot_arm, held_steps=2, signed_weights=True),
    Isa("arm-portable", "aarch64", (), 16, 6, 2, _dot_portable, signed_weights=True),
)


def _host_features(architecture: str) -> Mapping[str, bool]:
    if architecture == "x86_64":
        return dict(binding.get_host_cpu_features())
    # On Arm, LLVM's list lacks the dot product on Linux, and is empty on macOS.
    return {"dotprod": architecture == "aarch64" and has_arm_dot_product()}


@cache
def runnable_isas() -> tuple[Isa, ...]:
    """An instruction that the CPU lacks would kill the process, so ask it what it has."""
    architecture = binding.get_process_triple().split("-")[0].replace("arm64", "aarch64")
    present = _host_features(architecture)
    return tuple(
        isa
        for isa in ISAS
        if isa.architecture == architecture and all(present.get(f) for f in isa.features)
    )


def choose_isa() -> Isa:
    runnable = {isa.name: isa for isa in runnable_isas()}
    if not runnable:
        raise UsageError("The cpu backend needs x86-64 or 64-bit Arm. Use --backend torch.")
    name = os.environ.get("GLASSCHAT_ISA") or next(iter(runnable))
    if name not in runnable:
        raise UsageError(f"GLASSCHAT_ISA is {name}; on this CPU use one of {', '.join(runnable)}.")
    return runnable[name]
