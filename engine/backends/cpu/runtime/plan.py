"""A recording made ready to run: buffers placed, kernels linked, stages in a table."""

from collections import defaultdict
from typing import Any

import numpy as np

from glasschat.engine.backends.base import LOGITS, Pass
from glasschat.engine.backends.cpu.jit.compiler import link
from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.kernels.attention import BLOCK, MASKED
from glasschat.engine.backends.cpu.kernels.kernel import Job, row_stride
from glasschat.engine.backends.cpu.runtime.memory import address, allocate
from glasschat.engine.backends.cpu.runtime.recorder import (
    Buffer,
    Operand,
    PassStage,
    Recorder,
    Rows,
)
from glasschat.engine.backends.cpu.runtime.threads import ThreadPool
from glasschat.weights.common.progress import Reporter
from glasschat.weights.tensors import Floats


def _place(stages: list[PassStage], tokens: int) -> dict[Buffer, Floats]:
    """Give each buffer memory, reusing what is no longer read, which is still in cache."""
    uses = [
        list(dict.fromkeys(operand.buffer for operand in operands if isinstance(operand, Rows)))
        for stage in stages
        for _, operands in stage.calls
    ]
    last_use = {buffer: number for number, buffers in enumerate(uses) for buffer in buffers}
    places: dict[Buffer, tuple[int, int]] = {}
    free: dict[int, list[tuple[int, int]]] = defaultdict(list)
    end = 0
    for number, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer in places:
                continue
            if free[buffer.width] and not buffer.kept:
                places[buffer] = free[buffer.width].pop()
            else:
                places[buffer] = (end, end := end + tokens * row_stride(buffer.width))
        for buffer in buffers:
            if last_use[buffer] == number and not buffer.kept:
                free[buffer.width].append(places[buffer])
    memory = allocate(4 * end).view(np.float32)
    return {buffer: memory[slice(*place)].reshape(tokens, -1) for buffer, place in places.items()}


class Plan:
    def __init__(
        self,
        recording: Recorder,
        entrance: Rows,
        tokens: int,
        isa: Isa,
        pool: ThreadPool,
        report: Reporter,
    ) -> None:
        self._recording = recording
        self._pool = pool
        stages = recording.stages
        self._memory = _place(stages, tokens)
        self._entrance = self._view(entrance)
        self._turns = [(rotary, self._view(rows)) for rotary, rows in recording.turns.items()]
        calls = [call for stage in stages for call in stage.calls]
        code = link((kernel for kernel, _ in calls), isa, report)
        self._operands = np.zeros((len(calls), max(len(o) for _, o in calls), 2), np.int64)
        self._calls = np.zeros((len(calls), 2), np.int64)
        for number, (kernel, operands) in enumerate(calls):
            self._operands[number, : len(operands)] = [self._locate(o) for o in operands]
            self._calls[number] = code[kernel], address(self._operands[number])
        table, weights, first = [], (0, 0), len(calls)
        for stage in reversed(stages):
            first -= len(stage.calls)
            work = stage.rows, stage.units, stage.unit_tokens
            table.append((address(self._calls[first]), len(stage.calls), *work, *weights))
            if stage.weights is not None:
                weights = address(stage.weights), stage.weights.nbytes
        self._stages = np.array(table[::-1], np.int64)
        self._counters = np.zeros((pool.size + 1, len(stages)), np.int64)
        self._job = np.zeros(len(Job), np.int64)
        self._job[Job.STAGES :] = (
            address(self._stages),
            len(stages),
            address(self._counters),
            pool.size,
        )
        self._job_address = address(self._job)

    def _view(self, rows: Rows) -> Floats:
        return self._memory[rows.buffer][:, rows.start : rows.start + rows.width]

    def _locate(self, operand: Operand) -> tuple[int, int]:
        if isinstance(operand, Rows):
            return address(self._view(operand)), row_stride(operand.buffer.width)
        return (operand if isinstance(operand, int) else address(operand)), 0

    def run(self, work: Pass, blocks: list[tuple[int, Any]], heads: int) -> dict[str, Floats]:
        tokens, recording = len(work.embeddings), self._recording
        table = np.array([start for start, _ in blocks], np.int64)
        wanted = work.outputs or work.probe
        stages = len(recording.stages) if wanted else recording.caching_stages
        with self._pool.lock:
            self._entrance[:tokens] = work.embeddings
            for rotary, turns in self._turns:
                turns[:tokens] = work.turns(rotary)
            for rows in recording.scores.values():
                self._view(rows).fill(MASKED)
            self._counters.fill(0)
            self._job[: Job.STAGES] = work.position, tokens, work.outputs, address(table), stages
            self._pool.run(self._job_address)
            results = {
                name: self._view(rows)[: work.outputs if name == LOGITS else tokens].copy()
                for name, rows in recording.tapped.items()
            }
        for name, rows in recording.scores.items():
            by_block = self._view(rows).reshape(tokens, -1, heads, BLOCK)
            scores = by_block.swapaxes(1, 2).reshape(tokens, heads, -1)[
                ..., : work.position + tokens
            ]
            results[name] = np.where(scores <= MASKED, np.float32(-np.inf), scores)
        return results
