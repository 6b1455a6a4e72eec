"""The `cpu` backend, as the engine sees it."""

from typing import Any

from glasschat.engine.backends.base import LOGITS, Pass, Probe, Program
from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.kernels.attention import BLOCK, Heads
from glasschat.engine.backends.cpu.quantise.packed import PackedWeights
from glasschat.engine.backends.cpu.runtime.memory import address, allocate
from glasschat.engine.backends.cpu.runtime.plan import Plan
from glasschat.engine.backends.cpu.runtime.recorder import Recorder, Rows
from glasschat.engine.backends.cpu.runtime.threads import shared_pool
from glasschat.engine.model.decoder import forward
from glasschat.weights.common.progress import Reporter, ignore_progress
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import Floats


class CpuBackend:
    name = "cpu"
    batch = 96  # a whole number of tiles on every instruction set

    def __init__(
        self, spec: ModelSpec, weights: PackedWeights, isa: Isa, threads: int, report: Reporter
    ) -> None:
        self.precision, self.threads = weights.precision, threads
        self._spec, self._weights, self._isa = spec, weights, isa
        halved = weights.precision != "exact" and isa.has_half_and_fma
        self._heads = Heads(spec.heads, spec.kv_heads, spec.head_width, "F16" if halved else "F32")
        self.cache_bytes_per_token = self._heads.layer_bytes * len(spec.layers) // BLOCK
        self._pool = shared_pool(isa, threads)
        self._plain = self._plan(forward, Probe(), self.batch, 0, report)

    def _plan(
        self, program: Program, probe: Probe, tokens: int, blocks: int, report: Reporter
    ) -> Plan:
        recorder = Recorder(self._spec, self._weights, self._heads, probe, blocks)
        entrance = Rows.new(self._spec.width, kept=True)
        logits = recorder.tapped[LOGITS] = program(recorder, self._spec, entrance)
        logits.buffer.kept = True
        return Plan(recorder, entrance, tokens, self._isa, self._pool, report)

    def run(self, work: Pass, storage: list[Any]) -> dict[str, Floats]:
        tokens, plan = len(work.embeddings), self._plain
        blocks = -(-(work.position + tokens) // BLOCK)
        while len(storage) < blocks:
            block = allocate(self.cache_bytes_per_token * BLOCK)
            storage.append((address(block), block))
        if work.probe or work.program is not forward:
            plan = self._plan(work.program, work.probe or Probe(), tokens, blocks, ignore_progress)
        # A replay needs no care here: it writes the very same bits again.
        return plan.run(work, storage, self._spec.heads)
