"""Attention over the cache: store the new keys and values, attend, and merge.

The cache comes in blocks of 128 positions. Blocks are dealt in turn to four parts, which threads
can work on apart, each with its own running softmax. The deal depends on position alone, so the
result does not depend on how tokens were batched.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from glasschat.engine.backends.base import MOST_TREE_TOKENS
from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F16,
    F32,
    I8,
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
from glasschat.engine.backends.cpu.kernels.formats import FloatFormat
from glasschat.engine.backends.cpu.kernels.functions import exp, soft_cap
from glasschat.engine.backends.cpu.kernels.kernel import Kernel, TokenField, Work, round_up
from glasschat.engine.backends.cpu.kernels.tile import Strips, multiply, strip_tiles, token_tiles

BLOCK = 128
PARTS = 4
TILE_ROWS = 6
UNIT_QUERIES = 48
MASKED = -1e30


@dataclass(frozen=True)
class Heads:
    """A block holds keys and then values for each layer and key head, both as strips.

    Keys have a position to a lane and a step for every few columns. For values it is the reverse.
    """

    count: int
    kv_count: int
    width: int
    cache_dtype: str

    @property
    def group(self) -> int:
        return self.count // self.kv_count

    @property
    def padded(self) -> int:
        return round_up(self.width, LANES)

    @property
    def item_bytes(self) -> int:
        return 2 if self.cache_dtype == "F16" else 4

    @property
    def keys_bytes(self) -> int:
        return BLOCK * self.padded * self.item_bytes

    @property
    def layer_bytes(self) -> int:
        return 2 * self.keys_bytes * self.kv_count

    @property
    def state_width(self) -> int:
        """A running softmax: the weighted values, then vectors of the weights' sum and peak."""
        return self.padded + 2 * LANES

    @property
    def unit_tokens(self) -> int:
        return max(MOST_TREE_TOKENS, UNIT_QUERIES // self.group)

    def keys_address(self, work: Work, token: Value, block: Value, kv_head: Value) -> Value:
        """For a kernel whose operand "offset" is where its layer begins in a block."""
        start = Pointer.to(I64, work.of_token(TokenField.BLOCKS, token))[block]
        return start + work.number("offset") + kv_head * (2 * self.keys_bytes)


@dataclass(frozen=True)
class Store(Kernel):
    heads: Heads
    operands = ("keys", "values", "offset")

    def emit(self, isa: Isa, work: Work) -> None:
        for head in loop(self.heads.kv_count):
            _store(self.heads, work, work.unit, head)


def _store(heads: Heads, work: Work, token: Value, head: Value) -> None:
    position = work.of_token(TokenField.POSITION, token)
    element = F16 if heads.cache_dtype == "F16" else F32
    slot, lane = position % BLOCK, position % LANES
    address = heads.keys_address(work, token, position // BLOCK, head)
    keys = Pointer.to(element, address) + (slot - lane) * heads.padded + lane
    values = Pointer.to(element, address + heads.keys_bytes) + slot * LANES
    key, value = (work.row(name, token) + head * heads.width for name in ("keys", "values"))
    for column in loop(heads.width):
        keys[column * LANES] = key[column].convert("fptrunc", element)
    for at, lanes in vectors(heads.width):
        loaded = value.load(at, lanes)
        values[at * BLOCK] = loaded.convert("fptrunc", F16) if element == F16 else loaded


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
        _Unit(self, isa, work).run()


class _Unit:
    """A row is one query: one head of one token."""

    def __init__(self, kernel: Attend, isa: Isa, work: Work) -> None:
        self.kernel, self.heads, self.isa, self.work = kernel, kernel.heads, isa, work
        heads = kernel.heads
        self.part, self.kv_head = work.unit % PARTS, work.unit // PARTS % heads.kv_count
        group = work.array("groups", I64) + work.unit // (PARTS * heads.kv_count) * 2
        self.first = group[0]
        self.tokens = group[1]
        self.rows = self.tokens * heads.group
        self.start = self._position(index(0))
        end = Variable(self.start)
        for token in loop(self.tokens):
            end.value = maximum(end.value, self._position(token) + 1)
        self.end = end.value
        most = heads.unit_tokens * heads.group
        self.queries = Pointer.local(F32, most * heads.padded)
        self.states = Pointer.local(F32, most * heads.state_width)
        self.scores = Pointer.local(F32, TILE_ROWS * BLOCK)

    def _position(self, token: Value) -> Value:
        return self.work.of_token(TokenField.POSITION, self.first + token)

    def _token_and_head(self, row: Value) -> tuple[Value, Value]:
        group = self.heads.group
        return self.first + row // group, self.kv_head * group + row % group

    def run(self) -> None:
        heads, window = self.heads, self.kernel.window
        blocks = (self.end + (BLOCK - 1)) // BLOCK
        with when(self.part < blocks):
            for row in loop(self.rows):
                self._begin(row)
            oldest = maximum(self.start - (window - 1), 0) // BLOCK if window else 0
            for block in loop(blocks, self.part, PARTS):
                with when(block >= oldest):
                    following = select(block + PARTS < blocks, block + PARTS, block)
                    for first, stop in self._turns(block):
                        self._attend(block, following, first * heads.group, stop * heads.group)
            for row in loop(self.rows):
                token, head = self._token_and_head(row)
                out = self.work.row("softmaxes", token)
                out += (head * PARTS + self.part) * heads.state_width
                for at in loop(heads.state_width, step=LANES):
                    out.store(at, self.states.load(row * heads.state_width + at))

    def _turns(self, block: Value) -> Iterator[tuple[Value, Value]]:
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
                        _store(self.heads, self.work, self.first + token.value, self.kv_head)
                    token.value += 1
                    with when(self._position(minimum(token.value, self.tokens - 1)) <= position):
                        stop.value = token.value
            yield first.value, stop.value
            first.value = stop.value

    def _begin(self, row: Value) -> None:
        heads, (token, head) = self.heads, self._token_and_head(row)
        query, state = self.work.row("queries", token), self.states + row * heads.state_width
        for at, lanes in vectors(heads.width):
            scaled = query.load(head * heads.width + at, lanes) * self.kernel.scale
            self.queries.store(row * heads.padded + at, scaled)
        for offset in range(0, heads.state_width, LANES):
            state.store(offset, splat(F32, MASKED if offset > heads.padded else 0))

    def _attend(self, block: Value, following: Value, first_row: Value, stop: Value) -> None:
        heads, isa, form = self.heads, self.isa, FloatFormat(self.heads.cache_dtype)
        keys, upcoming = (
            heads.keys_address(self.work, self.first, number, self.kv_head)
            for number in (block, following)
        )
        filled = minimum(self.end - block * BLOCK, BLOCK)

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
                self._weigh(first + row, self.scores + row * BLOCK, block)
            for strip, count in strip_tiles(heads.padded // LANES, size, isa.float_sums):
                values = strips(keys + heads.keys_bytes, strip, count, BLOCK)
                so_far = [[s.load((strip + n) * LANES) for n in range(count)] for s in states]
                _store_tile(states, strip, multiply(isa, values, scores, value_steps, so_far))

    def _weigh(self, row: Value, scores: Pointer, block: Value) -> None:
        """Turn a block's scores into weights, rescaling the sums so far if the peak rises."""
        kernel, heads, isa = self.kernel, self.heads, self.isa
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
        kernel, work = self.kernel, self.work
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


def _store_tile(rows: list[Pointer], strip: Operand, sums: list[list[Value]]) -> None:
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
            sums, peaks = states + heads.padded, states + heads.padded + LANES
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
