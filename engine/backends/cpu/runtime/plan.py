"""A recording made ready to run: buffers placed, kernels linked, stages in a table."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from glasschat.engine.backends.base import LOGITS, Pass
from glasschat.engine.backends.cpu.jit.compiler import link
from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.kernels.attention import MASKED
from glasschat.engine.backends.cpu.kernels.cache_blocks import BLOCK
from glasschat.engine.backends.cpu.kernels.kernel import row_stride
from glasschat.engine.backends.cpu.kernels.scheduler import Job
from glasschat.engine.backends.cpu.runtime.memory import address, allocate
from glasschat.engine.backends.cpu.runtime.recorder import Recorder
from glasschat.engine.backends.cpu.runtime.stages import Buffer, Call, Operand, PassStage, Rows
from glasschat.engine.backends.cpu.runtime.threads import ThreadPool
from glasschat.engine.model.taps import Edits
from glasschat.weights.common.progress import Reporter
from glasschat.weights.tensors import Floats


def _buffers(call: Call) -> list[Buffer]:
    buffers = (operand.buffer for operand in call.operands if isinstance(operand, Rows))
    return list(dict.fromkeys(buffer for buffer in buffers if buffer.constant is None))


def _place(calls: list[Call], tokens: int) -> dict[Buffer, Floats]:
    """Give each buffer memory, reusing what is no longer read, which is still in cache."""
    uses = [_buffers(call) for call in calls]
    last_use = {buffer: number for number, buffers in enumerate(uses) for buffer in buffers}
    places: dict[Buffer, slice] = {}
    free: dict[tuple[int, int], list[slice]] = defaultdict(list)
    end = 0
    for number, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer in places:
                continue
            alike = free[buffer.width, buffer.rows_per_token]
            if alike and not buffer.kept:
                places[buffer] = alike.pop()
            else:
                size = tokens * buffer.rows_per_token * row_stride(buffer.width)
                places[buffer] = slice(end, end + size)
                end += size
        for buffer in buffers:
            if last_use[buffer] == number and not buffer.kept:
                free[buffer.width, buffer.rows_per_token].append(places[buffer])
    memory = allocate(4 * end).view(np.float32)
    return {b: memory[place].reshape(-1, row_stride(b.width)) for b, place in places.items()}


class Plan:
    def __init__(self, recording: Recorder, isa: Isa, pool: ThreadPool, report: Reporter) -> None:
        self._recording = recording
        self._pool = pool
        self._written_edits: Edits | None = None
        self._written_rows = 0
        stages = recording.calls.stages
        calls = [call for stage in stages for call in stage.calls]
        self._memory = _place(calls, recording.calls.capacity)
        self._embeddings = self._view(recording.embeddings)
        self._cos_sin = [(rotary, self._view(rows)) for rotary, rows in recording.cos_sin.items()]

        code = link((call.kernel for call in calls), isa, report)
        most_operands = max(len(call.operands) for call in calls)
        self._operands = np.zeros((len(calls), most_operands, 2), np.int64)
        self._calls = np.zeros((len(calls), 2), np.int64)
        for number, call in enumerate(calls):
            self._operands[number, : len(call.operands)] = [self._locate(o) for o in call.operands]
            self._calls[number] = code[call.kernel], address(self._operands[number])
        self._stages = self._stage_table(stages)
        self._counters = np.zeros((pool.size + 1, len(stages)), np.int64)
        self._job = np.zeros(len(Job), np.int64)
        self._job[Job.STAGES] = address(self._stages)
        self._job[Job.STAGE_COUNT] = len(stages)
        self._job[Job.COUNTERS] = address(self._counters)
        self._job[Job.THREADS] = pool.size
        self._job[Job.TOKEN_TABLE] = address(recording.tables.tokens)
        self._job_address = address(self._job)

    def _stage_table(self, stages: list[PassStage]) -> NDArray[np.int64]:
        """Rows of `StageField`s. Made backwards, since each names the next weights to be read."""
        table = []
        next_weights = (0, 0)
        first_call = len(self._calls)
        for stage in reversed(stages):
            first_call -= len(stage.calls)
            calls = address(self._calls[first_call]), len(stage.calls)
            units = address(stage.count), stage.units, stage.unit_tokens
            table.append((*calls, *units, *next_weights))
            if stage.weights is not None:
                next_weights = address(stage.weights), stage.weights.nbytes
        return np.array(table[::-1], np.int64)

    def _view(self, rows: Rows) -> Floats:
        return self._memory[rows.buffer][:, rows.start : rows.start + rows.width]

    def _locate(self, operand: Operand) -> tuple[int, int]:
        """Its address or its number, and the floats from one row to the next."""
        if isinstance(operand, int):
            return operand, 0
        if not isinstance(operand, Rows):
            return address(operand), 0
        if operand.buffer.constant is not None:
            return address(operand.buffer.constant[operand.start :]), 0
        return address(self._view(operand)), row_stride(operand.buffer.width)

    def run(self, work: Pass) -> dict[str, Floats]:
        recording = self._recording
        with self._pool.lock:
            self._write_inputs(work)
            wanted = recording.tables.output_count[0] or work.taps
            stages = len(self._stages) if wanted else recording.remembering_stages
            self._job[Job.STAGES_TO_RUN] = stages
            self._counters.fill(0)
            self._pool.run(self._job_address)
            return self._read_results(len(work.embeddings))

    def _write_inputs(self, work: Pass) -> None:
        recording = self._recording
        tokens = len(work.embeddings)
        recording.tables.fill(work)
        self._embeddings[:tokens] = work.embeddings
        if recording.for_layers:
            self._view(recording.for_layers)[:tokens] = work.layer_embeddings
        for rotary, cos_sin in self._cos_sin:
            cos_sin[:tokens] = work.cos_sin(rotary)
        if recording.scales_and_shifts:
            self._write_edits(work)
        for rows, _ in recording.scores.values():
            self._view(rows)[:tokens] = MASKED

    def _write_edits(self, work: Pass) -> None:
        """An edited chat has the same numbers in every pass, so they are left where they are."""
        tokens = len(work.embeddings)
        edits = work.common_edits()
        if edits and edits == self._written_edits and tokens <= self._written_rows:
            return
        self._written_edits = None
        for tap, (scales, shifts) in self._recording.scales_and_shifts.items():
            numbers = work.scales_and_shifts(tap, scales.width)
            self._view(scales)[:tokens], self._view(shifts)[:tokens] = numbers
        self._written_edits = edits
        self._written_rows = tokens

    def _read_results(self, tokens: int) -> dict[str, Floats]:
        recording = self._recording
        outputs = recording.tables.output_count[0]
        results = {
            name: self._view(rows)[: outputs if name == LOGITS else tokens].copy()
            for name, rows in recording.tapped.items()
        }
        for name, (rows, heads) in recording.scores.items():
            by_block = self._view(rows)[:tokens].reshape(tokens, -1, heads, BLOCK)
            scores = by_block.swapaxes(1, 2).reshape(tokens, heads, -1)
            results[name] = np.where(scores <= MASKED, np.float32(-np.inf), scores)
        return results
