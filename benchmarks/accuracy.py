"""How far rounding moves a model's predictions, measured as llama-perplexity measures it."""

from functools import cache

import numpy as np

from benchmarks import texts
from benchmarks.common import repository, row, smol, verdict
from benchmarks.peer import CHUNK, CHUNKS, PAIRS, Peer
from glasschat.engine import load
from glasschat.engine.backends.base import LOGITS
from glasschat.engine.footprint import footprint


def logprobs(model, text: str) -> np.ndarray:
    ids = model.document(text)
    chunks = (ids[start : start + CHUNK - 1] for start in range(0, CHUNK * CHUNKS, CHUNK))
    logits = np.concatenate(
        [r[LOGITS] for chunk in chunks for r in model.cache.passes(chunk, CHUNK // 2)]
    )
    logits -= logits.max(1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(1, keepdims=True))


def divergence(expected: np.ndarray, rounded, text: str) -> float:
    return float((np.exp(expected) * (expected - logprobs(rounded, text))).sum(1).mean())


@cache
def _chat_text() -> str:
    return texts.chat_text(load(smol("360M"), precision="exact"))


def accuracy(peer: Peer, name: str) -> None:
    samples = [texts.UNSEEN_PROSE, texts.UNSEEN_CODE, _chat_text()]
    exact = load(repository(name), precision="exact", draft="off")
    expected = [logprobs(exact, text) for text in samples]
    del exact
    theirs = np.array([peer.divergences(name, text) for text in samples]).T
    for precision, limit, peers in zip(("q8", "q4"), (1, 0.5), theirs, strict=True):
        model = load(repository(name), precision=precision, draft="off")
        ours = np.array(
            [divergence(e, model, text) for e, text in zip(expected, samples, strict=True)]
        )
        bulk = (
            footprint(model.checkpoint, precision, 0)
            / peer.gguf(name, PAIRS[precision]).stat().st_size
        )
        listed = (
            " / ".join(f"{value:.{4 if precision == 'q8' else 3}f}" for value in values)
            for values in (ours, peers)
        )
        result = f"{ours.mean() / peers.mean():.2f}x, at {bulk:.0%} of the size"
        met = all(ours <= limit * peers) and bulk <= 1.05
        row(
            f"KL on prose / code / chat, {precision} : {PAIRS[precision]}",
            name,
            *listed,
            result,
            f"at most {limit}x: {verdict(met)}",
        )
