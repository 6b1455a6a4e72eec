"""Attention over the cache: attend, and merge.

The cache's blocks are dealt in turn to four parts, which threads can work on apart, each with its
own running softmax. The deal depends on position alone, so the result does not depend on how
tokens were batched.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F32,
    I8,
    I16,
    I32,
    I64,
    LANES,
    Operand,
    Pointer,
    Value,
    Variable,
    constants,
    index,
    loop,
    maximum,
    minimum,
    repeat_while,
    select,
    splat,
    vectors,
    when,
)
from glasschat.engine.backends.cpu.kernels.cache_blocks import (
    BLOCK,
    SHORT_LENGTH,
    Heads,
    store_head,
    to_shorts,
)
from glasschat.engine.backends.cpu.kernels.functions import exp, nearest_integer, soft_cap
from glasschat.engine.backends.cpu.kernels.kernel import Kernel, TokenField, Work
from glasschat.engine.backends.cpu.kernels.tile import (
    Strips,
    Sums,
    multiply,
    strip_tiles,
    token_tiles,
)

PARTS = 4
TILE_ROWS = 6
MASKED = -1e30


@dataclass(frozen=True)
class Attend(Kernel):
    """A unit is one part of the cache, for the query heads of one key head, for one group.

    A group is a few neighbouring tokens of one sequence: `groups` has its first row and its size.
    If it is a tree, its branches take turns in the cache, from `keys` and `values`, so each finds
    there what it would alone. If `probed`, positions can be hidden, and `scores` is written.
    """

    heads: Heads
    scale: float
    window: int | None
    cap: float | None
    probed: bool
    operands = ("softmaxes", "queries", "keys", "values", "offset", "groups", "scores")

    def emit(self, isa: Isa, work: Work) -> None:
        AttendUnit(self, isa, work).run()


class AttendUnit:
    """A row is one query: one head of one token."""

    def __init__(self, kernel: Attend, isa: Isa, work: Work) -> None:
        heads = kernel.heads
        self.kernel = kernel
        self.heads = heads
        self.isa = isa
        self.work = work
        self.part = work.unit % PARTS
        self.kv_head = work.unit // PARTS % heads.kv_count
        group = work.array("groups", I64) + work.unit // (PARTS * heads.kv_count) * 2
        self.first = group[0]
        self.tokens = group[1]
        self.rows = self.tokens * heads.group
        self.start = self._position(index(0))
        end = Variable(self.start)
        for token in loop(self.tokens):
            end.value = maximum(end.value, self._position(token) + 1)
        self.end = end.value
        most_rows = heads.unit_tokens * heads.group
        self.queries = Pointer.local(F32, most_rows * heads.padded)  # [row, column]
        self.states = Pointer.local(F32, most_rows * heads.state_width)  # running softmaxes
        self.scores = Pointer.local(F32, TILE_ROWS * BLOCK)  # [row, position in the block]
        # For a cache of integers:
        self.query_scales = Pointer.local(F32, most_rows)
        self.weight_scales = Pointer.local(F32, TILE_ROWS)

    def _position(self, token: Value) -> Value:
        return self.work.of_token(TokenField.POSITION, self.first + token)

    def _token_and_head(self, row: Value) -> tuple[Value, Value]:
        group = self.heads.group
        return self.first + row // group, self.kv_head * group + row % group

    def run(self) -> None:
        heads = self.heads
        window = self.kernel.window
        blocks = (self.end + (BLOCK - 1)) // BLOCK
        with when(self.part < blocks):
            for row in loop(self.rows):
                self._begin(row)
            oldest = maximum(self.start - (window - 1), 0) // BLOCK if window else 0
            for block in loop(blocks, self.part, PARTS):
                with when(block >= oldest):
                    following = select(block + PARTS < blocks, block + PARTS, block)
                    for first, stop in self._branches(block):
                        self._attend(block, following, first * heads.group, stop * heads.group)
            for row in loop(self.rows):
                token, head = self._token_and_head(row)
                out = self.work.row("softmaxes", token)
                out += (head * PARTS + self.part) * heads.state_width
                for at in loop(heads.state_width, step=LANES):
                    out.store(at, self.states.load(row * heads.state_width + at))

    def _branches(self, block: Value) -> Iterator[tuple[Value, Value]]:
        """The tokens that can read a block together: all, unless a tree branches in it."""
        branching = (self.end - self.start < self.tokens) & (self.start < (block + 1) * BLOCK)
        first = Variable(0)
        with repeat_while(lambda: first.value < self.tokens):
            stop = Variable(self.tokens)
            with when(branching):
                token = Variable(first.value)
                with repeat_while(lambda: token.value < stop.value):
                    position = self._position(token.value)
                    with when((position // BLOCK).equals(block)):
                        store_head(self.heads, self.work, self.first + token.value, self.kv_head)
                    token.value += 1
                    with when(self._position(minimum(token.value, self.tokens - 1)) <= position):
                        stop.value = token.value
            yield first.value, stop.value
            first.value = stop.value

    def _begin(self, row: Value) -> None:
        heads = self.heads
        token, head = self._token_and_head(row)
        query = self.work.row("queries", token)
        state = self.states + row * heads.state_width
        query += head * heads.width
        own = self.queries + row * heads.padded
        if heads.scaled:
            self.query_scales[row] = to_shorts(query, heads.width, own.of(I16)) * self.kernel.scale
        else:
            for at, lanes in vectors(heads.width):
                own.store(at, query.load(at, lanes) * self.kernel.scale)
        for offset in range(0, heads.state_width, LANES):
            state.store(offset, splat(F32, MASKED if offset > heads.padded else 0))

    def _attend(self, block: Value, following: Value, first_row: Value, stop: Value) -> None:
        heads = self.heads
        isa = self.isa
        form = heads.format
        keys, upcoming = (
            heads.keys_address(self.work, self.first, number, self.kv_head)
            for number in (block, following)
        )
        filled = minimum(self.end - block * BLOCK, BLOCK)

        for at in range(0, 2 * BLOCK if heads.scaled else 0, LANES):
            (heads.scales(upcoming) + at).prefetch()

        key_steps = -(-heads.width // form.columns)
        value_steps = (filled + (form.columns - 1)) // form.columns

        def strips(address: Value, strip: Value, count: int, columns: int) -> Strips:
            spacing = columns * LANES * heads.item_bytes
            start = Pointer.to(I8, address) + strip * spacing
            return Strips(form, start, count, spacing, upcoming - keys)

        for done, size in token_tiles(stop - first_row, min(TILE_ROWS, isa.float_sums)):
            first = first_row + done
            queries = [self.queries + (first + row) * heads.padded for row in range(size)]
            states = [self.states + (first + row) * heads.state_width for row in range(size)]
            scores = [self.scores + row * BLOCK for row in range(size)]
            for strip, count in strip_tiles(BLOCK // LANES, size, isa.float_sums):
                with when(strip * LANES < filled):
                    some = strips(keys, strip, count, heads.padded)
                    _store_tile(scores, strip, multiply(isa, some, queries, key_steps))
            for row in loop(size):
                own = self.scores + row * BLOCK
                if heads.scaled:
                    _scale_scores(own, heads.scales(keys), self.query_scales[first + row])
                self._weigh(first + row, own, block)
                if heads.scaled:
                    self.weight_scales[row] = _round_weights(own, heads.scales(keys) + BLOCK)
            for strip, count in strip_tiles(heads.padded // LANES, size, isa.float_sums):
                values = strips(keys + heads.keys_bytes, strip, count, BLOCK)
                so_far = [[s.load((strip + n) * LANES) for n in range(count)] for s in states]
                _store_tile(states, strip, self._add_values(so_far, values, scores, value_steps))

    def _add_values(
        self, so_far: Sums, values: Strips, weights: list[Pointer], steps: Value
    ) -> Sums:
        if not self.heads.scaled:
            return multiply(self.isa, values, weights, steps, so_far)
        return [
            [
                self.isa.multiply_add(total, more.convert("sitofp", F32), self.weight_scales[row])
                for total, more in zip(so_far[row], sums, strict=True)
            ]
            for row, sums in enumerate(multiply(self.isa, values, weights, steps))
        ]

    def _weigh(self, row: Value, scores: Pointer, block: Value) -> None:
        """Turn a block's scores into weights, rescaling the sums so far if the peak rises."""
        kernel = self.kernel
        heads = self.heads
        isa = self.isa
        state = self.states + row * heads.state_width
        own = self._position(row // heads.group) - block * BLOCK  # the query's place in the block
        offsets = range(0, BLOCK, LANES)
        if kernel.cap:
            for at in loop(BLOCK, step=LANES):
                scores.store(at, soft_cap(isa, scores.load(at), kernel.cap))
        at_an_edge = own < BLOCK - 1
        if kernel.window:
            at_an_edge |= own >= kernel.window
        with when(at_an_edge | int(kernel.probed)):
            self._mask(row, scores, block, own)
        old_peak = peak = state.load(heads.padded + LANES)
        for offset in offsets:
            peak = maximum(peak, scores.load(offset))
        peak = peak.fold(maximum).broadcast()
        fade = exp(isa, old_peak - peak)
        total = state.load(heads.padded) * fade
        for offset in offsets:
            score = scores.load(offset)
            weight = select(score <= MASKED, score.like(0), exp(isa, score - peak))
            scores.store(offset, weight)
            total += weight
        for offset in range(0, heads.padded, LANES):
            state.store(offset, state.load(offset) * fade)
        state.store(heads.padded, total)
        state.store(heads.padded + LANES, peak)

    def _mask(self, row: Value, scores: Pointer, block: Value, own: Value) -> None:
        kernel = self.kernel
        work = self.work
        for at in loop(BLOCK, step=LANES):
            back = (own - at).convert("trunc", I32).broadcast() - constants(I32, range(LANES))
            visible = back >= 0
            if kernel.window:
                visible &= back < kernel.window
            if kernel.probed:
                hidden = Pointer.to(F32, work.of_token(TokenField.HIDDEN, self.first))
                visible &= (hidden.load(block * BLOCK + at) >= 0) | back.equals(0)
            masked = select(visible, scores.load(at), MASKED)
            scores.store(at, masked)
            if kernel.probed:
                token, head = self._token_and_head(row)
                place = (block * self.heads.count + head) * BLOCK + at
                work.row("scores", token).store(place, masked)


def _scale_scores(scores: Pointer, key_scales: Pointer, query_scale: Value) -> None:
    for at in range(0, BLOCK, LANES):
        sums = scores.of(I32).load(at).convert("sitofp", F32)
        scores.store(at, sums * key_scales.load(at) * query_scale)


def _round_weights(weights: Pointer, value_scales: Pointer) -> Value:
    """In place, to integers whose sum fits in 16 bits. Returns their scale."""
    offsets = range(0, BLOCK, LANES)
    scaled = [weights.load(at) * value_scales.load(at) for at in offsets]
    scale = maximum(reduce(operator.add, scaled).sum(), 1e-25) * (1 / SHORT_LENGTH)
    inverse = scale.like(1) / scale
    for at, weight in zip(offsets, scaled, strict=True):
        weights.of(I16).store(at, nearest_integer(weight * inverse).convert("trunc", I16))
    return scale


def _store_tile(rows: list[Pointer], strip: Operand, sums: Sums) -> None:
    for row, totals in zip(rows, sums, strict=True):
        for n, total in enumerate(totals):
            row.store((index(strip) + n) * LANES, total)


@dataclass(frozen=True)
class Merge(Kernel):
    """Joins the parts of each head. A sink is one more part, with a score and no values."""

    heads: Heads
    has_sinks: bool
    operands = ("result", "softmaxes", "sinks")

    def emit(self, isa: Isa, work: Work) -> None:
        heads = self.heads
        used = minimum(work.of_token(TokenField.POSITION, work.unit) // BLOCK + 1, PARTS)
        shares = Pointer.local(F32, PARTS * LANES)
        for head in loop(heads.count):
            states = work.row("softmaxes") + head * (PARTS * heads.state_width)
            sums = states + heads.padded
            peaks = states + heads.padded + LANES
            sink = work.array("sinks")[head].broadcast() if self.has_sinks else splat(F32, MASKED)
            peak = Variable(sink)
            total = Variable(splat(F32, 0))
            for part in loop(used):
                peak.value = maximum(peak.value, peaks.load(part * heads.state_width))
            for part in loop(used):
                share = exp(isa, peaks.load(part * heads.state_width) - peak.value)
                shares.store(part * LANES, share)
                total.value += share * sums.load(part * heads.state_width)
            divisor = total.value.sum().broadcast()
            if self.has_sinks:
                divisor += exp(isa, sink - peak.value)
            for at, lanes in vectors(heads.width):
                mixed = Variable(splat(F32, 0))
                for part in loop(used):
                    values = states.load(part * heads.state_width + at)
                    mixed.value += values * shares.load(part * LANES)
                work.row("result").store(head * heads.width + at, mixed.value / divisor, lanes)
