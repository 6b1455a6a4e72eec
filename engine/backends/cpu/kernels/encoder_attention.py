"""Attention in a model with an encoder: in both directions, across to another text, or biased.

These are the decoder's kernels, given a second table of tokens, `reach`. A query sees the cache
that its row there names, up to that row's position. So to see a whole text is to stand at its end.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import I64, LANES, Pointer, Value, index, loop
from glasschat.engine.backends.cpu.kernels.attention import Attend, AttendUnit, Merge
from glasschat.engine.backends.cpu.kernels.cache_blocks import BLOCK
from glasschat.engine.backends.cpu.kernels.kernel import TokenField, Work


def _within_reach(work: Work) -> Work:
    return replace(work, token_table=work.array("reach", I64))


@dataclass(frozen=True)
class AttendWithin(Attend):
    """With a `bias_span`, `bias` has for each head a number for every offset from minus that."""

    bias_span: int
    operands = ("softmaxes", "queries", "offset", "groups", "scores", "reach", "bias")

    def emit(self, isa: Isa, work: Work) -> None:
        _BiasedUnit(self, isa, work).run()


class _BiasedUnit(AttendUnit):
    def __init__(self, kernel: AttendWithin, isa: Isa, work: Work) -> None:
        super().__init__(kernel, isa, _within_reach(work))
        self._span = kernel.bias_span
        self._own_work = work

    def _branches(self, block: Value) -> Iterator[tuple[Value, Value]]:
        yield index(0), self.tokens  # these passes are never trees

    def _weigh(self, row: Value, scores: Pointer, block: Value) -> None:
        if self._span:
            token, head = self._token_and_head(row)
            offset = block * BLOCK - self._own_work.of_token(TokenField.POSITION, token)
            bias = self.work.array("bias") + (head * (2 * self._span) + self._span + offset)
            for at in loop(BLOCK, step=LANES):
                scores.store(at, scores.load(at) + bias.load(at))
        super()._weigh(row, scores, block)


@dataclass(frozen=True)
class MergeWithin(Merge):
    operands = ("result", "softmaxes", "reach")

    def emit(self, isa: Isa, work: Work) -> None:
        super().emit(isa, _within_reach(work))
