"""Words as vectors: their neighbours, a map of them, and how context moves one."""

import re
from itertools import accumulate

import numpy as np

from glasschat.engine.api import Model
from glasschat.engine.backends.lookup import embed
from glasschat.engine.inspection.encoders import AnyModel, path_of_word
from glasschat.engine.inspection.results import Neighbour, Neighbours, Word, WordDrift, WordMap
from glasschat.engine.sampling.pool import largest
from glasschat.engine.steps import check_text
from glasschat.engine.text.tokenizer import Tokenizer
from glasschat.weights.checkpoint import Checkpoint
from glasschat.weights.common.errors import UsageError
from glasschat.weights.tensors import Floats, widen

MAX_WORDS = 64


def cosine(rows: Floats, vector: Floats) -> Floats:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows)) * np.linalg.norm(vector)
    return np.asarray(np.einsum("ij,j", rows, vector) / np.maximum(lengths, 1e-30), np.float32)


def _spelling(tokenizer: Tokenizer, word: str) -> list[int]:
    if not (ids := tokenizer.continuation(f" {word}")):
        raise UsageError(f"This model's tokenizer leaves out {word!r:.40}. Give another word.")
    return ids


def _look_up(
    checkpoint: Checkpoint, tokenizer: Tokenizer, texts: list[str]
) -> tuple[tuple[Word, ...], Floats]:
    """Words as they stand in running text, after a space."""
    if len(texts) > MAX_WORDS:
        raise UsageError(f"That is {len(texts):,} words. Give at most {MAX_WORDS}.")
    check_text(" ".join(texts))
    spellings = [_spelling(tokenizer, text) for text in texts]
    words = (
        Word(t, tuple(map(tokenizer.piece, ids))) for t, ids in zip(texts, spellings, strict=True)
    )
    table = checkpoint.tensors["embedding.weight"]
    return tuple(words), np.stack([table.take(ids).mean(0) for ids in spellings])


def neighbours(
    checkpoint: Checkpoint, tokenizer: Tokenizer, expression: str, count: int = 10
) -> Neighbours:
    # A hyphen inside a word is no minus, unless the expression is plainly arithmetic.
    is_arithmetic = "+" in expression and " " not in expression
    operator = r"([+−-])" if is_arithmetic else r"([+−]|(?<!\S)-|-(?!\S))"
    parts = [part.strip() for part in re.split(operator, expression)]
    if not all(parts[::2]):
        raise UsageError(
            "Give a word such as `lizard`, or words with + and - between them: `king - man + "
            "woman`."
        )
    words, vectors = _look_up(checkpoint, tokenizer, parts[::2])
    signs = np.array([1, *(1 if sign == "+" else -1 for sign in parts[1::2])], np.float32)
    if not (target := signs @ vectors).any():
        raise UsageError("Those words cancel out, and nothing is near to nothing. Change one.")
    bands = checkpoint.tensors["embedding.weight"].bands()
    of_all_rows = np.concatenate([cosine(widen(rows), target) for _, rows in bands])
    similarity = of_all_rows[: tokenizer.size]
    own = {word.text.casefold() for word in words}
    own_pieces = {piece for word in words for piece in word.pieces}
    nearest = [
        Neighbour(token, tokenizer.piece(token), float(similarity[token]))
        for token in largest(similarity, count + 16 * len(words) + len(own_pieces)).tolist()
        if tokenizer.text(token).strip().casefold() not in own
        and tokenizer.piece(token) not in own_pieces
    ]
    return Neighbours(words, tuple(nearest[:count]))


def word_map(checkpoint: Checkpoint, tokenizer: Tokenizer, texts: list[str]) -> WordMap:
    """The words on their first two principal components."""
    texts = list(dict.fromkeys(texts))
    if len(texts) < 3:
        raise UsageError("A map needs at least three different words. Add some.")
    words, vectors = _look_up(checkpoint, tokenizer, texts)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
    left, sizes, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    points = tuple((x, y) for x, y in (left[:, :2] * sizes[:2]).tolist())
    return WordMap(words, points, float((sizes[:2] ** 2).sum() / max((sizes**2).sum(), 1e-30)))


def word_drift(model: AnyModel, word: str, first: str, second: str) -> WordDrift:
    """How alike a word's vectors in two sentences are, layer by layer.

    Its last token stands for it. A model with an encoder is followed through that.
    """
    paths = []
    word = word.strip()
    for sentence in (first, second):
        match = re.search(rf"(?<!\w){re.escape(word)}(?!\w)", sentence, re.IGNORECASE)
        if not word or not match:
            raise UsageError(
                f"{word!r:.40} is not a word of {sentence!r:.60}. Put it in both sentences."
            )
        check_text(sentence)
        _spelling(model.tokenizer, word)
        if isinstance(model, Model) and model.info.kind == "decoder":
            ids, path = _path_of_last_token(model, sentence[: match.end()])
        else:
            ids, path = path_of_word(model, sentence, match.end())
        paths.append(path)
    backwards = [model.tokenizer.piece(token) for token in reversed(ids)]
    covered = sum(length < len(word.encode()) for length in accumulate(map(len, backwards))) + 1
    similarities = tuple(float(cosine(a, b[0])[0]) for a, b in zip(*paths, strict=True))
    return WordDrift(Word(word, tuple(reversed(backwards[:covered]))), similarities)


def _path_of_last_token(model: Model, text: str) -> tuple[list[int], list[Floats]]:
    names = [f"{n}.residual" for n in range(len(model.checkpoint.spec.layers))]
    ids = model.checked_document(text)
    (result,) = model.new_cache().passes(ids, len(ids) - 1, taps=frozenset(names))
    start = embed(model.checkpoint, ids[-1:], [len(ids) - 1])
    return ids, [start, *(result[name] for name in names)]
