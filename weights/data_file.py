"""A file of weights that is read for as long as its model runs."""

import os
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.common.system.files import open_to_read, read_at

SAMPLES = 64
SAMPLE_BYTES = 256


class DataFile:
    """Held open, so that a model keeps working if its file is moved or deleted.

    Once the file is written over, every read fails: its rows belong to another model.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._real_path = path.resolve()
        self._descriptor = open_to_read(path)
        weakref.finalize(self, os.close, self._descriptor)
        self._status = os.fstat(self._descriptor)
        self._samples = self._read_samples()
        self._moved = False

    def read(self, offset: int, target: NDArray[Any]) -> NDArray[Any]:
        rest = target.reshape(-1).view(np.uint8).data
        while rest:
            count = read_at(self._descriptor, offset, rest)
            if not count:
                raise CheckpointError(f"{self.path} was cut short while in use. Load it again.")
            rest = rest[count:]
            offset += count
        self.check_unchanged()
        return target

    def check_unchanged(self) -> None:
        before = self._status
        now = os.fstat(self._descriptor)
        if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            raise self._overwritten()
        if now.st_ctime_ns == before.st_ctime_ns:
            return
        # A copy can keep the size and the modification time, but never the time of the last
        # change. A move, a deletion or a chmod sets that too, and those do no harm.
        self._moved = self._moved or not self._is_in_place(now)
        explained = self._moved or _bookkeeping(now) != _bookkeeping(before)
        if not explained or self._read_samples() != self._samples:
            raise self._overwritten()
        self._status = now

    def _is_in_place(self, status: os.stat_result) -> bool:
        try:
            return os.path.samestat(status, self._real_path.stat())
        except OSError:
            return False

    def _read_samples(self) -> bytes:
        samples = np.zeros((SAMPLES, SAMPLE_BYTES), np.uint8)
        for number, sample in enumerate(samples):
            read_at(self._descriptor, self._status.st_size * number // SAMPLES, sample.data)
        return samples.tobytes()

    def _overwritten(self) -> CheckpointError:
        return CheckpointError(f"{self.path} was changed while in use. Load the model again.")


def _bookkeeping(status: os.stat_result) -> tuple[int, ...]:
    return status.st_nlink, status.st_mode, status.st_uid, status.st_gid
