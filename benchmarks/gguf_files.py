"""Quantised GGUF files beside a native llama.cpp: the start, memory, accuracy and speed."""

import os
import tempfile
import time
from contextlib import AbstractContextManager
from unittest.mock import patch

import numpy as np
import torch

from benchmarks import texts
from benchmarks.common import (
    SIZES,
    THREADS,
    bench,
    first_token,
    heading,
    interleaved,
    row,
    run,
    verdict,
)
from benchmarks.peer import Peer, peer_parser
from glasschat.engine import load
from glasschat.engine.backends.base import LOGITS, Pass
from glasschat.engine.backends.eager.operations import TorchOperations
from glasschat.engine.backends.lookup import embed, read_vector
from glasschat.engine.footprint import footprint
from glasschat.engine.model.decoder import forward
from glasschat.weights.checkpoint import Checkpoint

USUAL_KINDS = ("Q4_0", "Q4_K_M", "Q8_0")
TOKENS = 256


class FromTheFile(TorchOperations):
    """Float32 throughout, on weights that the `gguf` package decodes a band at a time."""

    def __init__(self, checkpoint: Checkpoint, work: Pass) -> None:
        names = checkpoint.spec.vector_names()
        vectors = {name: torch.from_numpy(read_vector(checkpoint, name)) for name in names}
        super().__init__(checkpoint.spec, vectors, work)
        self._tensors = checkpoint.tensors

    def linear(self, x: torch.Tensor, name: str) -> torch.Tensor:
        bands = self._tensors[f"{name}.weight"].bands(256)
        return torch.cat([x @ torch.from_numpy(rows).float().T for _, rows in bands], -1)

    def outputs(self, x: torch.Tensor) -> torch.Tensor:
        return x


def exact_logits(checkpoint: Checkpoint, ids: list[int]) -> torch.Tensor:
    work = Pass.stateless(embed(checkpoint, ids, range(len(ids))))
    x = torch.from_numpy(work.embeddings)
    return forward(FromTheFile(checkpoint, work), checkpoint.spec, x)


def empty_home(folder: str) -> AbstractContextManager:
    return patch.dict(os.environ, GLASSCHAT_HOME=folder)


def start(peer: Peer, size: str, kind: str) -> None:
    file = peer.gguf(size, kind)

    def first() -> float:
        with tempfile.TemporaryDirectory() as home, empty_home(home):
            return first_token(file)

    def theirs() -> float:
        started = time.perf_counter()
        quickest = "-c", 512, "--no-warmup", "-t", THREADS
        run(
            peer.programs / "llama-completion", "-m", file, *quickest, "-n", 1, "-st", "-p", "Hello"
        )
        return time.perf_counter() - started

    first_token(file)  # fills the caches, the system's too
    *ours, peers = interleaved(3, first, lambda: first_token(file), theirs)
    for which, seconds in zip(("first", "later"), ours, strict=True):
        figures = f"{seconds:.2f}", f"{peers:.2f}", f"{seconds / peers:.2f}x"
        row(f"{which} start, seconds", kind, *figures, f"3x: {verdict(seconds <= 3 * peers)}")


def fidelity(peer: Peer, size: str, kind: str) -> None:
    file = peer.gguf(size, kind)
    model = load(file, draft="off")
    held = footprint(model.checkpoint, model.info.precision, 0) / 1e6
    stored = file.stat().st_size / 1e6
    figures = f"{held:,.0f}", f"{stored:,.0f}", f"{held / stored:.2f}x"
    row(
        "MB of weights, and of the file", kind, *figures, f"1.15x: {verdict(held <= 1.15 * stored)}"
    )

    ids = model.document(texts.PROSE)[: TOKENS // 2] + model.document(texts.CODE)[: TOKENS // 2]
    expected = exact_logits(model.checkpoint, ids).log_softmax(-1)
    logits = np.concatenate([result[LOGITS] for result in model.cache.passes(ids, 0)])
    actual = torch.from_numpy(logits).log_softmax(-1)
    divergence = float((expected.exp() * (expected - actual)).sum(-1).mean())
    target = f"0.002: {verdict(divergence <= 0.002)}"
    row("KL from the file's own weights", kind, f"{divergence:.5f}", "", "", target)


def speed(peer: Peer, size: str, kind: str) -> None:
    ours = bench(peer.gguf(size, kind), "auto", 128, 32)
    theirs = peer.speed(size, kind, prompt=128), peer.speed(size, kind, new=32)
    for measure, our, their in zip(("prefill 128", "decode"), ours, theirs, strict=True):
        row(measure, kind, f"{our:.1f}", f"{their:.1f}", f"{our / their:.2f}x", "")


SECTIONS = {"start": start, "fidelity": fidelity, "speed": speed}


def main() -> None:
    parser = peer_parser(__doc__)
    parser.add_argument("--size", choices=SIZES, default="1.7B")
    parser.add_argument("--kinds", nargs="+", default=USUAL_KINDS, help="llama-quantize's names")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=["start", "fidelity"])
    options = parser.parse_args()
    peer = Peer(options.programs, options.files)
    heading("measure", "type", "glasschat", "peer", "result", "target")
    for section in options.only:
        for kind in options.kinds:
            SECTIONS[section](peer, options.size, kind)


if __name__ == "__main__":
    main()
