"""How much memory a model will take, known before it is loaded."""

import math

from glasschat.engine.backends.cpu.quantise.layouts import choose_layouts
from glasschat.engine.backends.cpu.runtime.packed import packed_size
from glasschat.engine.machine import free_memory
from glasschat.engine.state.recurrent import RecurrentLayout
from glasschat.engine.state.size import sequence_bytes
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.spec import ModelSpec

EXACT_UP_TO = 10**9  # bytes of weights
USUAL_CONTEXT = 8192
SHORT_CONTEXT = 2048  # what is advised where the usual one does not fit


def default_context(spec: ModelSpec) -> int:
    return min(spec.max_context, USUAL_CONTEXT)


def precisions_of(spec: ModelSpec) -> tuple[str, ...]:
    return ("exact", "q8", "q4") if spec.kind == "decoder" else ("exact",)


def usual_precision(checkpoint: Checkpoint, torch_device: str | None = None) -> str:
    """What `auto` means."""
    exact = checkpoint.size <= EXACT_UP_TO or checkpoint.spec.kind != "decoder"
    if torch_device is not None:
        return "exact" if exact or torch_device == "cpu" else "bf16"
    return checkpoint.precision or ("exact" if exact else "q8")


def footprint(
    checkpoint: Checkpoint, precision: str, context: int, *, on_torch: bool = False
) -> int:
    """Bytes of weights, and of a cache filled to `context` tokens."""
    spec = checkpoint.spec
    bytes_per_token = spec.cached_values_per_token * (4 if precision == "exact" else 2)
    cache = sequence_bytes(context, bytes_per_token, RecurrentLayout(spec).nbytes)
    if on_torch or precision == "bf16":
        value_bytes = 2 if precision == "bf16" else 4
        return cache + value_bytes * sum(map(math.prod, spec.matrix_shapes().values()))
    return cache + packed_size(checkpoint, choose_layouts(checkpoint, precision))


def check_fits(checkpoint: Checkpoint, precision: str, context: int, *, on_torch: bool) -> None:
    free = free_memory()
    needed = footprint(checkpoint, precision, context, on_torch=on_torch)
    if needed <= free:
        return
    advice = "Close other programs, or choose a smaller model."
    precisions = precisions_of(checkpoint.spec)
    for shorter in (context, min(context, SHORT_CONTEXT)):
        if fitting := [p for p in precisions if footprint(checkpoint, p, shorter) <= free]:
            flags = ["--backend cpu"] if on_torch else []
            flags.append(f"--precision {fitting[0]}")
            if shorter < context:
                flags.append(f"--context {shorter}")
            advice = f"It would fit with {' '.join(flags)}."
            break
    shortfall = _shortfall(needed, f"at {precision}", context, free)
    raise CheckpointError(f"{checkpoint.name} {shortfall}. {advice}")


def check_could_fit(outline: Checkpoint, context: int) -> None:
    """Before a download. It lets through any model that other flags would make fit."""
    context = min(context, SHORT_CONTEXT, outline.spec.max_context)
    sizes = {name: footprint(outline, name, context) for name in precisions_of(outline.spec)}
    smallest = min(sizes, key=sizes.__getitem__)
    free = free_memory()
    if sizes[smallest] > free:
        shortfall = _shortfall(sizes[smallest], f"even at {smallest}", context, free)
        raise CheckpointError(
            f"{outline.name} {shortfall}, so its weights were not downloaded. Close other "
            "programs, or choose a model that `glasschat models` says fits. "
            "`glasschat models download` fetches it all the same."
        )


def _shortfall(needed: int, how: str, context: int, free: int) -> str:
    return (
        f"needs {needed / 1e9:.1f} GB {how} with {context:,} tokens of cache, "
        f"and {max(free, 0) / 1e9:.1f} GB is free"
    )
