"""Keys and values for the kernels, in blocks that sequences with the same past share."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from glasschat.engine.backends.cpu.kernels.cache_blocks import BLOCK, UNIT_QUERIES, CacheType, Heads
from glasschat.engine.backends.cpu.runtime.memory import address, allocate
from glasschat.engine.state.key_values import KeyValues
from glasschat.weights.spec import ModelSpec


class BlockLayout:
    """Where each attention layer's keys and values lie in a block."""

    def __init__(self, spec: ModelSpec, cache_type: CacheType) -> None:
        self.heads: dict[int, Heads] = {}
        self.offsets: dict[int, int] = {}
        self.nbytes = 0
        for n, mixer in spec.attention_layers.items():
            self.heads[n] = Heads(mixer.heads, mixer.kv_heads, mixer.head_width, cache_type)
            if mixer.cache_of is None:
                self.offsets[n] = self.nbytes
                self.nbytes += self.heads[n].layer_bytes
            else:
                self.offsets[n] = self.offsets[mixer.cache_of]
        # The most tokens in a group of queries, which all layers must be able to take.
        self.group_tokens = min((h.unit_tokens for h in self.heads.values()), default=UNIT_QUERIES)


class BlockKeyValues(KeyValues):
    def __init__(self, block_bytes: int) -> None:
        self._block_bytes = block_bytes
        self._shared = 0  # how many of the first blocks another sequence may hold too
        self._set([])

    def _set(self, blocks: list[NDArray[np.uint8]]) -> None:
        self.blocks = blocks
        self._table = np.array([address(block) for block in blocks], np.int64)
        self.table_address = address(self._table)

    def prepare(self, start: int, stop: int) -> None:
        first = start // BLOCK
        if first < self._shared:
            own = allocate(self._block_bytes)
            own[:] = self.blocks[first]
            self._set([*self.blocks[:first], own])
            self._shared = first
        if (missing := -(-stop // BLOCK) - len(self.blocks)) > 0:
            self._set(self.blocks + [allocate(self._block_bytes) for _ in range(missing)])

    def fork(self) -> Self:
        other = type(self)(self._block_bytes)
        other._set(self.blocks)
        self._shared = other._shared = len(self.blocks)
        return other
