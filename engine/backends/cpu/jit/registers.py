"""Cutting a vector into registers, for instructions that LLVM does not split by itself."""

from collections.abc import Sequence

from glasschat.engine.backends.cpu.jit.language import Value


def split(vector: Value, lanes: int) -> list[Value]:
    if lanes == vector.lanes:
        return [vector]
    return [vector.shuffle(range(at, at + lanes)) for at in range(0, vector.lanes, lanes)]


def joined(parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    low = joined(parts[:half])
    return low.shuffle(range(2 * low.lanes), joined(parts[half:]))
