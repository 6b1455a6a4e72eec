"""The inner loop for converted weights.

A step of a few rows is unpacked into registers once, and all tokens pass by it. A token's
sums are added in the same order whatever other tokens there are.
"""

from collections.abc import Iterator, Sequence
from itertools import batched, product, tee

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F32,
    I32,
    LANES,
    VECTOR_BYTES,
    Pointer,
    Value,
    loop,
    maximum,
    minimum,
    splat,
    when,
)
from glasschat.engine.backends.cpu.kernels.kernel import STREAMS, UNIT_ROWS, round_up
from glasschat.engine.backends.cpu.kernels.prefetch import lines_for_part
from glasschat.engine.backends.cpu.kernels.scaled_format import (
    BLOCK_STEPS,
    INPUT_WORDS,
    ScaledFormat,
)

type Place = tuple[int, int]  # a register's stream, and its first row in that stream's strip
FURTHER_AHEAD = 1536  # bytes
TILE_TOKENS = 24  # so that their records stay in the first cache


class ScaledTile:
    """Multiplies one strip from each stream. Totals are [token, stream, row].

    Each token has a record: its integer sums for the block at hand, and then its inputs for the
    step at hand, with each word spread over a register. One pointer so serves all of a token.
    """

    def __init__(
        self, isa: Isa, form: ScaledFormat, steps: int, start: Pointer, spacing: Value
    ) -> None:
        self._isa = isa
        self._format = form
        self._steps = steps
        self._strips = [start + stream * spacing for stream in range(STREAMS)]
        self._lanes = isa.register_lanes
        self._record_words = round_up(UNIT_ROWS + INPUT_WORDS * self._lanes, LANES)
        self._records = Pointer.local(I32, TILE_TOKENS * self._record_words)

    def _record(self, token: Value) -> Pointer:
        return self._records + token * self._record_words

    def multiply(self, inputs: Pointer, tokens: Value, totals: Pointer) -> None:
        """`inputs` has the address of each token's first step."""
        tokens = maximum(tokens, 1)  # as it is: knowing so spares each loop a test
        places = product(range(STREAMS), range(0, LANES, self._lanes))
        register_loads = list(batched(places, self._isa.held_steps, strict=True))
        for token in loop(tokens):
            for at in range(0, UNIT_ROWS, LANES):
                self._record(token).store(at, splat(I32, 0))
                totals.store(token * UNIT_ROWS + at, splat(F32, 0))
        for first in loop(self._steps, step=BLOCK_STEPS):
            for step in loop(minimum(first + BLOCK_STEPS, self._steps), first):
                for held in register_loads:
                    self._add_step(step, held, inputs, tokens)
            for token in loop(tokens):
                scales = Pointer.to(F32, inputs[token]) + self._steps * INPUT_WORDS
                own = totals + token * UNIT_ROWS
                self._end_block(self._record(token), scales[first // BLOCK_STEPS], own)
        self._scale_rows(tokens, totals)

    def _inputs(self, record: Pointer, unspread: Pointer | None) -> Iterator[Value]:
        """One at a time, or they would push the weights out of the registers."""
        for word in range(INPUT_WORDS):
            place = record + UNIT_ROWS + word * self._lanes
            if unspread is None:
                yield place.vector(self._lanes)
            else:
                spread = unspread[word].broadcast(self._lanes)
                place[0] = spread
                yield spread

    def _add_step(self, step: Value, held: Sequence[Place], inputs: Pointer, tokens: Value) -> None:
        for place in held:
            self._prefetch(step, place, tokens)
        weights = [self._unpack(step, place) for place in held]
        is_first = held[0] == (0, 0)  # which spreads the inputs for the others
        for token in loop(tokens):
            record = self._record(token)
            words = Pointer.to(I32, inputs[token]) + step * INPUT_WORDS if is_first else None
            copies = tee(self._inputs(record, words), len(held))
            for (stream, first), (codes, factors), own in zip(held, weights, copies, strict=True):
                sums = record + stream * LANES + first
                added = self._isa.scaled_dot(codes, next(own), own, factors)
                sums[0] = sums.vector(self._lanes) + added

    def _prefetch(self, step: Value, place: Place, tokens: Value) -> None:
        stream, first = place
        ahead = self._strips[stream] + self._format.step_start(step) + self._isa.prefetch_bytes
        # One line more than a step has, or each block's factors would be left out.
        lines = range(0, self._format.codes.step_bytes + VECTOR_BYTES, VECTOR_BYTES)
        own = lines_for_part(lines, first // self._lanes, LANES // self._lanes)
        for line in own:
            (ahead + line).prefetch()
        # Memory would rest while several tokens are worked on, so it fills the second cache.
        with when(tokens > 1):
            for line in own:
                (ahead + line + FURTHER_AHEAD).prefetch(locality=2)

    def _unpack(self, step: Value, place: Place) -> tuple[list[Value], Value]:
        isa = self._isa
        form = self._format
        stream, first = place
        rows = range(first, first + self._lanes)
        start = self._strips[stream] + form.step_start(step)
        codes = [vector.shuffle(rows) for vector in form.codes.unpack(isa, start)]
        return codes, isa.as_factors(form.factors(self._strips[stream], step).shuffle(rows))

    def _end_block(self, record: Pointer, scale: Value, totals: Pointer) -> None:
        for at in range(0, UNIT_ROWS, LANES):
            sums = record.load(at).convert("sitofp", F32)
            totals.store(at, self._isa.multiply_add(totals.load(at), sums, scale))
            record.store(at, splat(I32, 0))

    def _scale_rows(self, tokens: Value, totals: Pointer) -> None:
        for stream, strip in enumerate(self._strips):
            scales = strip + self._format.scales_start(self._steps)
            (scales + self._isa.prefetch_bytes).prefetch()
            for at in loop(tokens * UNIT_ROWS, stream * LANES, UNIT_ROWS):
                totals.store(at, totals.load(at) * scales.of(F32).load())
