"""The threads that share a pass. Between replies they sleep."""

from functools import cache
from threading import Event, Lock, Thread

import numpy as np

from glasschat.engine.backends.cpu.jit.compiler import Entry, link
from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.kernels.scheduler import JoinPasses, RunPass, SyncField
from glasschat.engine.backends.cpu.runtime.memory import address, allocate
from glasschat.weights.common.system.processor import yield_address


class ThreadPool:
    """Runs a forward pass on `size` threads: the one that calls `run`, and helpers."""

    def __init__(self, isa: Isa, size: int) -> None:
        self.size = size
        self.lock = Lock()  # held by whoever is using the pool, and a plan's buffers with it
        code = link([RunPass(), JoinPasses()], isa)
        self._run_pass = Entry(code[RunPass()])
        self._join_passes = Entry(code[JoinPasses()])
        self._sync = allocate(8 * len(SyncField)).view(np.int64)
        self._sync[SyncField.YIELD] = yield_address()
        self._sync_address = address(self._sync)
        self._wakeups = [Event() for _ in range(1, size)]
        for number, wakeup in enumerate(self._wakeups, 1):
            Thread(target=self._serve, args=(number, wakeup), daemon=True).start()

    def _serve(self, number: int, wakeup: Event) -> None:
        while wakeup.wait():
            wakeup.clear()
            self._join_passes(0, self._sync_address, number, 0)

    def run(self, job_address: int) -> None:
        self._sync[SyncField.JOB] = job_address
        for wakeup in self._wakeups:
            if not wakeup.is_set():
                wakeup.set()
        self._run_pass(0, self._sync_address, 0, 0)


# A model and its draft take turns on the same threads.
shared_pool = cache(ThreadPool)
