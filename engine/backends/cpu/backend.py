"""The `cpu` backend, as the engine sees it."""

import numpy as np

from glasschat.engine.backends.base import Pass
from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.kernels.cache_blocks import BLOCK, cache_type
from glasschat.engine.backends.cpu.runtime.key_values import BlockKeyValues, BlockLayout
from glasschat.engine.backends.cpu.runtime.memory import allocate
from glasschat.engine.backends.cpu.runtime.packed import PackedWeights
from glasschat.engine.backends.cpu.runtime.plan import Plan
from glasschat.engine.backends.cpu.runtime.recorder import PassShape, Recorder
from glasschat.engine.backends.cpu.runtime.threads import shared_pool
from glasschat.engine.model.decoder import forward
from glasschat.engine.state.key_values import KeyValues
from glasschat.engine.state.recurrent import RecurrentLayout, StatePool
from glasschat.weights.common.progress import Reporter, ignore_progress
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import Floats

BATCH = 96  # a whole number of tiles on every instruction set
EXPERT_BATCH = 2 * BATCH  # each expert gets only a share of the tokens
OTHER_PLANS = 4  # kept beside the plain one


def _zeros(count: int) -> Floats:
    return allocate(4 * count).view(np.float32)


class CpuBackend:
    takes_trees = True

    def __init__(
        self, spec: ModelSpec, weights: PackedWeights, isa: Isa, threads: int, report: Reporter
    ) -> None:
        self.precision = weights.precision
        self.threads = threads
        self._spec = spec
        self._plain_shape = self._usual_shape()
        self.batch = self._plain_shape.capacity
        self._weights = weights
        self._isa = isa
        self._blocks = BlockLayout(spec, cache_type(isa, weights.precision))
        self.cache_bytes_per_token = self._blocks.nbytes // BLOCK
        self.state_pool = StatePool(RecurrentLayout(spec), _zeros)
        self._pool = shared_pool(isa, threads)
        self._plain = self._new_plan(self._plain_shape, report)
        self._others: dict[PassShape, Plan] = {}  # the last used comes last

    def _usual_shape(self) -> PassShape:
        return PassShape(EXPERT_BATCH if self._spec.expert_layers else BATCH)

    def new_key_values(self) -> BlockKeyValues:
        return BlockKeyValues(self._blocks.nbytes)

    def cached_values(self, key_values: KeyValues, layer: int, stop: int) -> Floats:
        assert isinstance(key_values, BlockKeyValues)
        heads = self._blocks.heads[layer]
        start = self._blocks.offsets[layer]
        blocks = key_values.blocks[: -(-stop // BLOCK)]
        values = [heads.values_in(block[start : start + heads.layer_bytes]) for block in blocks]
        return np.concatenate(values, axis=1)[:, :stop]

    def run(self, work: Pass) -> dict[str, Floats]:
        # A replay needs no care here: it writes the very same bits again.
        return self._plan(self._shape_of(work)).run(work)

    def _shape_of(self, work: Pass) -> PassShape:
        hides = any(span.edits.hidden for span in work.spans)
        capacity = self.batch
        if work.taps or work.program is not forward:
            # What is tapped takes memory for each token, so make room for few more than there are.
            capacity = 1 << (len(work.embeddings) - 1).bit_length()
        score_blocks = 0
        if hides or any(name.endswith(".scores") for name in work.taps):
            score_blocks = -(-max(span.end for span in work.spans) // BLOCK)
        return PassShape(capacity, work.program, work.taps, work.edited_taps(), hides, score_blocks)

    def _plan(self, shape: PassShape) -> Plan:
        if shape == self._plain_shape:
            return self._plain
        plan = self._others.pop(shape, None) or self._new_plan(shape, ignore_progress)
        self._others[shape] = plan
        if len(self._others) > OTHER_PLANS:
            del self._others[next(iter(self._others))]
        return plan

    def _new_plan(self, shape: PassShape, report: Reporter) -> Plan:
        recording = Recorder(self._spec, self._weights, self._blocks, shape)
        return Plan(recording, self._isa, self._pool, report)
