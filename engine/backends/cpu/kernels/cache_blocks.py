"""How keys and values lie in the cache, which comes in blocks of 128 positions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from glasschat.engine.backends.base import MOST_TREE_TOKENS
from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    F16,
    F32,
    I16,
    I32,
    I64,
    LANES,
    Pointer,
    Value,
    Variable,
    loop,
    maximum,
    splat,
    square_root,
    vectors,
)
from glasschat.engine.backends.cpu.kernels.formats import FloatFormat, ShortFormat
from glasschat.engine.backends.cpu.kernels.functions import nearest_integer
from glasschat.engine.backends.cpu.kernels.kernel import Kernel, TokenField, Work, round_up
from glasschat.weights.tensors import Floats

BLOCK = 128
UNIT_QUERIES = 48
SHORT_LENGTH = 32_700  # with room for rounding, so that no product of two such vectors overflows
type CacheType = Literal["F32", "F16", "I16"]


def cache_type(isa: Isa, precision: str) -> CacheType:
    if precision == "exact" or not isa.has_half_and_fma:
        return "F32"
    return "I16" if isa.multiplies_shorts else "F16"


@dataclass(frozen=True)
class Heads:
    """A block holds keys and then values for each layer and key head, both as strips.

    Keys have a position to a lane and a step for every few columns. For values it is the reverse.
    If they are integers, each position's scale follows: those of keys, and then those of values.
    """

    count: int
    kv_count: int
    width: int
    cache_type: CacheType

    @property
    def group(self) -> int:
        return self.count // self.kv_count

    @property
    def padded(self) -> int:
        return round_up(self.width, LANES)

    @property
    def scaled(self) -> bool:
        return self.cache_type == "I16"

    @property
    def format(self) -> FloatFormat | ShortFormat:
        return ShortFormat() if self.scaled else FloatFormat(self.cache_type)

    @property
    def item_bytes(self) -> int:
        return 4 if self.cache_type == "F32" else 2

    @property
    def keys_bytes(self) -> int:
        return BLOCK * self.padded * self.item_bytes

    @property
    def head_bytes(self) -> int:
        return 2 * (self.keys_bytes + (4 * BLOCK if self.scaled else 0))

    @property
    def layer_bytes(self) -> int:
        return self.head_bytes * self.kv_count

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
        return start + work.number("offset") + kv_head * self.head_bytes

    def scales(self, keys_address: Value) -> Pointer:
        return Pointer.to(F32, keys_address + 2 * self.keys_bytes)

    def values_in(self, layer: NDArray[np.uint8]) -> Floats:
        """From a layer's bytes in one block: [key head, position, width]."""
        heads = layer.reshape(self.kv_count, self.head_bytes)
        element = {"F32": np.float32, "F16": np.float16, "I16": np.int16}[self.cache_type]
        stored: NDArray[Any] = heads[:, self.keys_bytes : 2 * self.keys_bytes].view(element)
        in_a_lane = 2 if self.scaled else 1
        strips = stored.reshape(self.kv_count, -1, BLOCK // in_a_lane, LANES, in_a_lane)
        by_position = strips.transpose(0, 2, 4, 1, 3).astype(np.float32, order="C")
        values = by_position.reshape(self.kv_count, BLOCK, -1)[..., : self.width]
        if self.scaled:
            values *= heads[:, 2 * self.keys_bytes :].view(np.float32)[:, BLOCK:, None]
        return values


def to_shorts(row: Pointer, width: int, shorts: Pointer) -> Value:
    """Writes a vector as 16-bit integers, padded with zeros, and returns their scale."""
    squares = Variable(splat(F32, 0))
    for at, lanes in vectors(width):
        value = row.load(at, lanes)
        squares.value += value * value
    scale = maximum(square_root(squares.value.sum()), 1e-12) * (1 / SHORT_LENGTH)
    inverse = scale.like(1) / scale
    for at, lanes in vectors(width):
        shorts.store(at, nearest_integer(row.load(at, lanes) * inverse).convert("trunc", I16))
    return scale


@dataclass(frozen=True)
class Store(Kernel):
    heads: Heads
    operands = ("keys", "values", "offset")

    def emit(self, isa: Isa, work: Work) -> None:
        for head in loop(self.heads.kv_count):
            store_head(self.heads, work, work.unit, head)


def store_head(heads: Heads, work: Work, token: Value, head: Value) -> None:
    position = work.of_token(TokenField.POSITION, token)
    address = heads.keys_address(work, token, position // BLOCK, head)
    key, value = (work.row(name, token) + head * heads.width for name in ("keys", "values"))
    write: Callable[..., None] = _store_shorts if heads.scaled else _store_floats
    write(heads, address, position % BLOCK, key, value)


def _store_floats(heads: Heads, address: Value, slot: Value, key: Pointer, value: Pointer) -> None:
    element = F16 if heads.cache_type == "F16" else F32
    lane = slot % LANES
    keys = Pointer.to(element, address) + (slot - lane) * heads.padded + lane
    values = Pointer.to(element, address + heads.keys_bytes) + slot * LANES
    for column in loop(heads.width):
        keys[column * LANES] = key[column].convert("fptrunc", element)
    for at, lanes in vectors(heads.width):
        loaded = value.load(at, lanes)
        values[at * BLOCK] = loaded.convert("fptrunc", F16) if element == F16 else loaded


def _store_shorts(heads: Heads, address: Value, slot: Value, key: Pointer, value: Pointer) -> None:
    """A lane has two columns of a key, or two positions' values, which two threads may write."""
    shorts = Pointer.local(I16, heads.padded)
    lane = slot % LANES
    heads.scales(address)[slot] = to_shorts(key, heads.width, shorts)
    keys = Pointer.to(I32, address) + (slot - lane) * (heads.padded // 2) + lane
    for pair in loop(heads.padded // 2):
        keys[pair * LANES] = shorts.of(I32)[pair]
    heads.scales(address)[slot + BLOCK] = to_shorts(value, heads.width, shorts)
    values = Pointer.to(I16, address + heads.keys_bytes) + slot // 2 * (2 * LANES) + slot % 2
    for at in loop(heads.padded, step=LANES):
        for column in range(LANES):
            values[at * BLOCK + 2 * column] = shorts[at + column]
