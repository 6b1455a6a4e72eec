"""Runs the scheduler beside its callers. Only this thread touches the model."""

from queue import SimpleQueue
from threading import Thread

from glasschat.engine.serving.jobs import Job
from glasschat.engine.serving.scheduler import Scheduler
from glasschat.weights.common.errors import GlasschatError


class StoppingError(GlasschatError):
    def __init__(self) -> None:
        super().__init__("The server is shutting down. Try again when it is back.")


class EngineThread:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._inbox: SimpleQueue[Job | None] = SimpleQueue()
        self._stopping = False
        self._thread = Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        """From the thread that calls `stop`. The job's events come on the engine's."""
        if self._stopping:
            raise StoppingError
        self._inbox.put(job)

    def stop(self) -> None:
        """Every job that is left gets a `StoppingError`, once the pass under way is over."""
        self._stopping = True
        self._inbox.put(None)

    def join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        while self._take_jobs():
            try:
                self._scheduler.run_round()
            except Exception as error:  # its callers would wait for ever on a dead thread
                self._scheduler.fail_all(error)
        self._scheduler.fail_all(StoppingError())

    def _take_jobs(self) -> bool:
        """Those that have come, or else the next if there is nothing to do. False at the end."""
        for _ in range(self._inbox.qsize() or int(not self._scheduler.busy)):
            if (job := self._inbox.get()) is None:
                return False
            self._scheduler.add(job)
        return True
