"""Weights that are read from the checkpoint as they are, whatever the backend and precision."""

from collections.abc import Sequence

import numpy as np

from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import UsageError
from glasschat.weights.tensors import Floats


def read_vector(checkpoint: Checkpoint, name: str) -> Floats:
    """A small tensor, ready to use. A convolution's filter gets a row for each step back."""
    vector = np.ascontiguousarray(checkpoint.tensors[name].floats().T)
    return vector + np.float32(checkpoint.spec.offset_of(name))


def embed_tokens(checkpoint: Checkpoint, ids: list[int]) -> Floats:
    """Rows come straight from the file, so the table takes no memory and is never quantised."""
    spec = checkpoint.spec
    if not 0 <= min(ids) <= max(ids) < spec.vocab_size:
        raise UsageError("The text holds a token that this model does not know. Check --tokenizer.")
    return checkpoint.tensors["embedding.weight"].take(ids) * np.float32(spec.embedding_scale)


def embed(checkpoint: Checkpoint, ids: list[int], positions: Sequence[int]) -> Floats:
    """[token, width], with the positions added if the model has a table of them."""
    rows = embed_tokens(checkpoint, ids)
    if checkpoint.spec.learned_positions:
        rows += checkpoint.tensors["positions.weight"].take(list(positions))
    return rows


def embed_for_layers(checkpoint: Checkpoint, ids: list[int]) -> Floats | None:
    if not (width := checkpoint.spec.layer_embedding_width):
        return None
    rows = checkpoint.tensors["layer_embedding.weight"].take(ids)
    rows *= np.float32(width**0.5)
    return rows
