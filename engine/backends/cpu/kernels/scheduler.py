"""The loop that every thread runs to get through a pass.

A pass is a list of stages, and a stage is a number of units of work. A thread starts on its own
share, so that it reads memory in one long run, and then takes what the others have not begun.
A stage ends when its units are done, not when all threads arrive: a late thread holds nobody up.
"""

from dataclasses import dataclass
from enum import IntEnum
from itertools import product

from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.jit.language import (
    I8,
    I64,
    VECTOR_BYTES,
    Pointer,
    Value,
    Variable,
    call,
    loop,
    minimum,
    repeat_while,
    when,
)
from glasschat.engine.backends.cpu.kernels.kernel import STREAMS, Kernel, Work

SPINS_BEFORE_YIELDING = 2000
YIELDS_BEFORE_SLEEPING = 4000
WARM_BYTES = 64 << 10  # of each stream


class Job(IntEnum):
    """The fields that describe a pass to the threads."""

    STAGES_TO_RUN = 0
    STAGES = 1  # address of the table of stages
    STAGE_COUNT = 2
    COUNTERS = 3
    THREADS = 4
    TOKEN_TABLE = 5


class StageField(IntEnum):
    """The columns of a plan's table of stages, which has a row of integers for each stage."""

    CALLS = 0  # address of (kernel, operands) pairs, all run for each unit
    CALL_COUNT = 1
    COUNT = 2  # address of how many tokens, or groups of tokens, there are this time
    UNITS = 3  # for every UNIT_TOKENS tokens
    UNIT_TOKENS = 4
    NEXT_WEIGHTS = 5
    NEXT_WEIGHTS_BYTES = 6


class SyncField(IntEnum):
    """The shared integers by which helper threads find a running pass, join it and leave it."""

    EPOCH = 0  # counts the starts and ends of passes, so it is odd while one runs
    ACTIVE_HELPERS = 1  # the caller returns only when this is back to 0
    JOB = 2  # address of the pass's `Job` fields
    YIELD = 3  # address of the system's function that offers the core to another thread


def _spin(isa: Isa, sync: Pointer, spins: Variable) -> None:
    isa.pause()
    spins.value += 1
    with when(spins.value > SPINS_BEFORE_YIELDING):
        # Whoever we wait for may need this very core.
        call(sync[SyncField.YIELD])


def _run_pass(isa: Isa, sync: Pointer, thread: Value) -> None:
    job = Pointer.to(I64, sync[SyncField.JOB])
    threads, stages = job[Job.THREADS], job[Job.STAGE_COUNT]
    token_table = job[Job.TOKEN_TABLE]
    for number in loop(job[Job.STAGES_TO_RUN]):
        stage = Pointer.to(I64, job[Job.STAGES]) + number * len(StageField)
        calls = Pointer.to(I64, stage[StageField.CALLS])
        tokens = Pointer.to(I64, stage[StageField.COUNT])[0]
        batch = stage[StageField.UNIT_TOKENS]
        units = (tokens + batch - 1) // batch * stage[StageField.UNITS]
        # A row of counters for each thread's share, and a last row for the units done.
        counters = Pointer.to(I64, job[Job.COUNTERS]) + number
        done, mine = counters + threads * stages, Variable(0)
        for turn in loop(minimum(threads, units)):
            sharers = minimum(threads, units)
            owner = (thread + turn) % sharers
            first, stop = units * owner // sharers, units * (owner + 1) // sharers
            begun = counters + owner * stages
            with when((turn.equals(0) | (first + begun.atomic_load() < stop)) & (thread < units)):
                unit = Variable(first + begun.atomic_add(1))
                with repeat_while(lambda: unit.value < stop):  # noqa: B023
                    for n in loop(stage[StageField.CALL_COUNT]):
                        call(calls[n * 2], token_table, calls[n * 2 + 1], unit.value, tokens)
                    mine.value += 1
                    unit.value = first + begun.atomic_add(1)
        with when(mine.value > 0):
            done.atomic_add(mine.value)
        _await_stage(isa, sync, stage, done, units, thread, threads)


def _await_stage(
    isa: Isa,
    sync: Pointer,
    stage: Pointer,
    done: Pointer,
    units: Value,
    thread: Value,
    threads: Value,
) -> None:
    """Spend the wait fetching the weights that this thread will need next."""
    stream = stage[StageField.NEXT_WEIGHTS_BYTES] // STREAMS
    share = stream // threads
    weights = Pointer.to(I8, stage[StageField.NEXT_WEIGHTS]) + share * thread
    fetched, spins = Variable(0), Variable(0)
    with repeat_while(lambda: done.atomic_load() < units):
        fetching = fetched.value < minimum(share, WARM_BYTES)
        with when(fetching):
            for line, number in product(range(4), range(STREAMS)):
                ahead = weights + stream * number + fetched.value + line * VECTOR_BYTES
                ahead.prefetch(locality=2)
            fetched.value += 4 * VECTOR_BYTES
        with when(fetching.equals(0)):
            _spin(isa, sync, spins)


@dataclass(frozen=True)
class RunPass(Kernel):
    """The calling thread's part: announce a pass, work on it, and wait for helpers to leave it.

    Its operands are the `SyncField` integers.
    """

    def emit(self, isa: Isa, work: Work) -> None:
        sync = work.operands
        spins = Variable(0)
        (sync + SyncField.EPOCH).atomic_add(1)
        _run_pass(isa, sync, work.unit)
        (sync + SyncField.EPOCH).atomic_add(1)
        with repeat_while(lambda: (sync + SyncField.ACTIVE_HELPERS).atomic_load() > 0):
            _spin(isa, sync, spins)


@dataclass(frozen=True)
class JoinPasses(Kernel):
    """A helper's part: join each pass that starts, and return when none has for a while."""

    def emit(self, isa: Isa, work: Work) -> None:
        sync = work.operands
        last_joined = Variable(0)
        spins = Variable(0)
        with repeat_while(lambda: spins.value < SPINS_BEFORE_YIELDING + YIELDS_BEFORE_SLEEPING):
            epoch = (sync + SyncField.EPOCH).atomic_load()
            with when((epoch & 1).equals(1) & epoch.differs(last_joined.value)):
                (sync + SyncField.ACTIVE_HELPERS).atomic_add(1)
                with when((sync + SyncField.EPOCH).atomic_load().equals(epoch)):
                    _run_pass(isa, sync, work.unit)
                (sync + SyncField.ACTIVE_HELPERS).atomic_add(-1)
                last_joined.value = epoch
                spins.value = epoch.like(0)
            _spin(isa, sync, spins)
