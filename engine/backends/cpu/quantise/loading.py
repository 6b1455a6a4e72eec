"""Getting a checkpoint's weights into the kernels' layout, at the precision asked for."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from glasschat.engine.backends.cpu.jit.isa import choose_isa
from glasschat.engine.backends.cpu.kernels.formats import FloatFormat
from glasschat.engine.backends.cpu.kernels.repack import Repack
from glasschat.engine.backends.cpu.quantise.layouts import (
    block_source,
    choose_layouts,
    keeps_blocks,
)
from glasschat.engine.backends.cpu.quantise.repacking import repack
from glasschat.engine.backends.cpu.runtime.direct import compiled
from glasschat.engine.backends.cpu.runtime.packed import Matrix, PackedWeights, pack_floats
from glasschat.weights import converted, disk_cache
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.progress import Progress, Reporter
from glasschat.weights.tensors import Sliced
lazy from glasschat.engine.backends.cpu.quantise.convert import convert

CALIBRATION = Path(__file__).with_name("calibration.txt")
# Raise it when converted weights come to mean something else, or are worth making again.
FORMAT_VERSION = 2


def converted_path(checkpoint: Checkpoint, precision: str) -> Path:
    layouts = repr(choose_layouts(checkpoint, precision))
    version = disk_cache.digest(checkpoint.fingerprint(), layouts, str(FORMAT_VERSION))
    return converted.path_for(checkpoint, precision, version)


def needs_converting(checkpoint: Checkpoint, precision: str) -> bool:
    """Whether loading it would take a conversion."""
    return not (_as_stored(checkpoint, precision) or converted_path(checkpoint, precision).exists())


def _as_stored(checkpoint: Checkpoint, precision: str) -> bool:
    return precision == "exact" or keeps_blocks(checkpoint, precision)


@contextmanager
def loading_weights(
    checkpoint: Checkpoint,
    precision: str,
    threads: int,
    encode_sample: Callable[[str], list[int]],
    report: Reporter,
) -> Iterator[PackedWeights]:
    """The matrices have their places at once, and their values when the block ends.

    So kernels can be compiled while other threads read.
    """
    weights = PackedWeights(checkpoint, precision, choose_layouts(checkpoint, precision))
    if _as_stored(checkpoint, precision):
        with _packing(checkpoint, weights, threads, report):
            yield weights
        return
    path = converted_path(checkpoint, precision)
    report(Progress("Loading", 0, 0))
    if not disk_cache.read_into(path, weights.memory.data):
        report(Progress(f"Converting to {precision}", 0, len(weights.matrices)))
        convert(checkpoint, weights, encode_sample(CALIBRATION.read_text("utf-8")), threads, report)
        converted.store(path, weights.memory.data)
    yield weights


@contextmanager
def _packing(
    checkpoint: Checkpoint, weights: PackedWeights, threads: int, report: Reporter
) -> Iterator[None]:
    if weights.precision != "exact":
        compiled(Repack(), choose_isa())  # before other kernels keep the compiler busy
    # The head is last and largest: starting on it keeps the threads evenly busy.
    parts = [(name, part) for name in reversed(weights.parts) for part in weights.parts[name]]
    pool = ThreadPoolExecutor(threads)
    try:
        jobs = [pool.submit(_pack, checkpoint, weights.precision, *part) for part in parts]
        yield
        for number, job in enumerate(jobs, 1):
            job.result()
            report(Progress("Loading", number, len(jobs)))
    finally:
        pool.shutdown(cancel_futures=True)


def _pack(checkpoint: Checkpoint, precision: str, name: str, matrix: Matrix) -> None:
    if isinstance(matrix.layout.format, FloatFormat):
        pack_floats(matrix, checkpoint.tensors[f"{name}.weight"])
        return
    whole = block_source(checkpoint, name, precision)
    repack(matrix, Sliced(whole, matrix.first_row, matrix.experts * matrix.rows), choose_isa())
