"""What the engine asks of a backend."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from glasschat.engine.model.decoder import Operations, forward
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import UsageError
from glasschat.weights.spec import ModelSpec, Rotary
from glasschat.weights.tensors import Floats

Program = Callable[[Operations[Any], ModelSpec, Any], Any]
LOGITS = "logits"


@dataclass(frozen=True)
class Probe:
    """What to look at, or tamper with, in one pass."""

    # The decoder's tap names, and "N.scores" for a layer's [token, head, position] scores.
    taps: frozenset[str] = frozenset()
    masks: Mapping[str, Floats] = field(default_factory=dict)  # tap name → a row to multiply by
    hidden: frozenset[int] = frozenset()  # positions that no later token may attend to


@dataclass(frozen=True)
class Pass:
    """One run of the decoder over some neighbouring tokens."""

    embeddings: Floats
    position: int  # of the first token
    outputs: int  # how many of the last tokens need logits
    long_context: bool = False
    replay: bool = False  # these positions are cached already, and must stay as they are
    probe: Probe | None = None
    program: Program = forward

    def turns(self, rotary: Rotary) -> Floats:
        """For each token, the cosines and then the sines of its rotary angles."""
        frequencies = (self.long_context and rotary.long_frequencies) or rotary.frequencies
        positions = np.arange(self.position, self.position + len(self.embeddings), dtype=np.float32)
        # The product is float32, as it was in training.
        angles = (positions[:, None] * np.array(frequencies, np.float32)).astype(np.float64)
        turns = np.concatenate([np.cos(angles), np.sin(angles)], axis=1) * rotary.amplitude
        return np.asarray(turns, np.float32)


class Backend(Protocol):
    name: str
    precision: str
    threads: int
    batch: int  # the most tokens in one pass
    cache_bytes_per_token: int

    def run(self, work: Pass, storage: list[Any]) -> dict[str, Floats]:
        """The logits and each tapped value. `storage` holds keys and values, and grows to fit."""


def read_vector(checkpoint: Checkpoint, name: str) -> Floats:
    """A bias or a norm's weights, ready to use."""
    vector = checkpoint.tensors[name].floats()
    return vector + np.float32(checkpoint.spec.norm_offset) if "norm.weight" in name else vector


def embed(checkpoint: Checkpoint, ids: list[int], position: int) -> Floats:
    """Rows come straight from the file, so the table takes no memory and is never quantised."""
    spec, tensors = checkpoint.spec, checkpoint.tensors
    if not 0 <= min(ids) <= max(ids) < spec.vocab_size:
        raise UsageError("The text holds a token that this model does not know. Check --tokenizer.")
    rows = tensors["embedding.weight"].take(ids) * np.float32(spec.embedding_scale)
    if spec.learned_positions:
        rows += tensors["positions.weight"].floats(position, position + len(ids))
    return rows
