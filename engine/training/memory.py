"""How much memory training will take, known before any of it is taken. Estimates, a little high."""

import math

from glasschat.engine.backends.eager.recurrence import CHUNK
from glasschat.engine.machine import free_memory
from glasschat.engine.training.adapted_model import LOGITS_AT_ONCE
from glasschat.engine.training.frozen import storage_type
from glasschat.engine.training.lora import adapted_modules
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.layers import Attention, DeltaNet, LayerSpec
from glasschat.weights.spec import ModelSpec

FLOAT_BYTES = 4
# A learning weight, its gradient and AdamW's two moments, and copies of three while saving.
COPIES_OF_A_WEIGHT = 8
COPIES_OF_LOGITS = 3  # themselves, their softmax, and a gradient
SLACK = 1.3  # memory that has been freed is not all reused


def _kept_by_layer(spec: ModelSpec, layer: LayerSpec, length: int) -> int:
    """Numbers that the way back needs, for one token of a text of that length."""
    values = 8 * spec.width
    mixer = layer.mixer
    if isinstance(mixer, Attention):
        values += 4 * (mixer.query_width + mixer.kv_width)
        # The mask, or all the scores where attention cannot be fused.
        values += length * (3 * mixer.heads if mixer.cap or mixer.sinks else 1)
    else:
        values += 8 * mixer.channels
    if layer.dense:
        values += 4 * layer.dense.width
    if layer.experts:
        values += layer.experts.chosen * (5 * layer.experts.width + 2 * spec.width)
    return values


def _kept_by_delta_rule(mixer: DeltaNet) -> int:
    """For one token: its rows of the matrices that relate a chunk's tokens, and of the values."""
    return 8 * CHUNK * mixer.value_heads + 12 * mixer.value_width


def activation_bytes(spec: ModelSpec, tokens: int, length: int) -> int:
    """Of a pass of that many tokens, whose longest text has that length."""
    values = sum(_kept_by_layer(spec, layer, length) for layer in spec.layers)
    recurrent = [layer.mixer for layer in spec.layers if isinstance(layer.mixer, DeltaNet)]
    values += max(map(_kept_by_delta_rule, recurrent), default=0)  # one layer at a time
    return int(SLACK * FLOAT_BYTES * values * tokens)


def tuning_bytes(checkpoint: Checkpoint, rank: int, tokens: int, length: int) -> int:
    spec = checkpoint.spec
    shapes = spec.matrix_shapes()
    frozen = sum(math.prod(shapes[m]) * storage_type(checkpoint, m).itemsize for m in shapes)
    learning = sum(
        rank * (shapes[matrix][0] + len(modules) * shapes[matrix][1])
        for matrix, modules in adapted_modules(spec).items()
    )
    logits = min(LOGITS_AT_ONCE, tokens * spec.vocab_size)
    values = COPIES_OF_A_WEIGHT * learning + COPIES_OF_LOGITS * logits
    return frozen + FLOAT_BYTES * values + activation_bytes(spec, tokens, length)


def pretraining_bytes(spec: ModelSpec, tokens: int) -> int:
    values = COPIES_OF_A_WEIGHT * spec.parameters + COPIES_OF_LOGITS * tokens * spec.vocab_size
    return FLOAT_BYTES * values + activation_bytes(spec, tokens, 0)


def check_fits(needed: int, work: str, advice: str) -> None:
    if needed > (free := free_memory()):
        raise GlasschatError(
            f"{work} needs about {needed / 1e9:.1f} GB of memory, and {max(free, 0) / 1e9:.1f} GB "
            f"is free. Close other programs, or {advice}."
        )
