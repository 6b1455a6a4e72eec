"""The threads that share a pass. Between replies they sleep."""

from functools import cache
from threading import Event, Lock, Thread

import numpy as np

from glasschat.engine.backends.cpu.jit.compiler import Entry, link
from glasschat.engine.backends.cpu.jit.isa import Isa
from glasschat.engine.backends.cpu.kernels.scheduler import Door, Help, Lead
from glasschat.engine.backends.cpu.memory import address, allocate


class Crew:
    def __init__(self, isa: Isa, size: int) -> None:
        self.size = size
        self.lock = Lock()  # held by whoever is using the crew, and a plan's buffers with it
        code = link([Lead(), Help()], isa)
        self._lead, self._help = Entry(code[Lead()]), Entry(code[Help()])
        self._door = allocate(8 * len(Door)).view(np.int64)
        self._door_address = address(self._door)
        self._alarms = [Event() for _ in range(1, size)]
        for number, alarm in enumerate(self._alarms, 1):
            Thread(target=self._serve, args=(number, alarm), daemon=True).start()

    def _serve(self, number: int, alarm: Event) -> None:
        while alarm.wait():
            alarm.clear()
            self._help(0, self._door_address, number, 0)

    def run(self, job_address: int) -> None:
        self._door[Door.JOB] = job_address
        for alarm in self._alarms:
            if not alarm.is_set():
                alarm.set()
        self._lead(0, self._door_address, 0, 0)


# A model and its draft take turns on the same threads.
shared_crew = cache(Crew)
