"""Experts and hybrids beside a native llama.cpp: their table in docs/performance.md."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import published_shapes
from benchmarks.bandwidth import read_bandwidth
from benchmarks.common import (
    GRANITES,
    THREADS,
    bench,
    heading,
    interleaved,
    ratio_row,
    row,
    verdict,
)
from benchmarks.gguf_writer import Kind
from benchmarks.peer import Peer, peer_parser
from benchmarks.random_gguf import write_random
from glasschat.engine import load
from glasschat.engine.backends.cpu.quantise.layouts import choose_layouts
from glasschat.engine.backends.cpu.runtime.packed import packed_size
from glasschat.weights.checkpoint import Checkpoint, open_checkpoint

RANDOM = {
    "qwen3.5-4b": published_shapes.qwen35_4b,
    "gemma4-e2b": published_shapes.gemma4_e2b,
    "gpt-oss-20b": published_shapes.gpt_oss_20b,
}
ROUTED_TOKENS = 48


class Case(NamedTuple):
    name: str
    kind: str  # of llama.cpp's file
    precision: str | None = None  # of our conversion from safetensors. Without, we open that file.
    prompt_tokens: int = 256
    new_tokens: int = 24
    rounds: int = 3

    @property
    def label(self) -> str:
        return f"{self.name}, random" if self.name in RANDOM else self.name


CASES = (
    Case("granite-moe", "Q8_0", "q8", prompt_tokens=512, new_tokens=64),
    Case("granite-moe", "Q4_0", "q4", prompt_tokens=512, new_tokens=64),
    Case("granite-moe", "Q8_0", prompt_tokens=512, new_tokens=64),
    Case("granite-moe", "Q4_0", prompt_tokens=512, new_tokens=64),
    Case("qwen3.5-4b", "Q8_0"),
    Case("qwen3.5-4b", "Q4_0"),
    Case("gemma4-e2b", "Q8_0"),
    Case("gemma4-e2b", "Q4_0"),
    Case("gpt-oss-20b", "MXFP4", rounds=1),
)


def gguf_file(peer: Peer, case: Case) -> Path:
    path = peer.path(case.name, case.kind)
    if case.name in RANDOM and not path.exists():
        write_random(path, RANDOM[case.name](Kind[case.kind]))
    return peer.gguf(case.name, case.kind)


def our_side(peer: Peer, case: Case) -> tuple[str | Path, str, str]:
    """The model that we open, its precision, and how the table names the pair."""
    file = gguf_file(peer, case)
    if case.precision:
        return GRANITES[case.name], case.precision, f"{case.precision} : {case.kind}"
    return file, open_checkpoint(file).precision, f"the same {case.kind} file"


def active_bytes(checkpoint: Checkpoint, precision: str) -> int:
    """The weights that one token reads: those of a model with only as many experts as it uses."""
    layers = tuple(
        replace(layer, experts=layer.experts and replace(layer.experts, count=layer.experts.chosen))
        for layer in checkpoint.spec.layers
    )
    active = replace(checkpoint, spec=replace(checkpoint.spec, layers=layers))
    return packed_size(active, choose_layouts(active, precision))


def files(peer: Peer, case: Case) -> None:
    """Makes the peer's file and our converted copy, which are kept for later runs."""
    model, precision, _ = our_side(peer, case)
    if case.precision:
        load(model, precision=precision, draft="off")


def decode(peer: Peer, case: Case) -> None:
    model, precision, pair = our_side(peer, case)
    read = active_bytes(open_checkpoint(model), precision)
    ours, theirs, bandwidth = interleaved(
        case.rounds,
        lambda: bench(model, precision, 0, case.new_tokens)[1],
        lambda: peer.speed(case.name, case.kind, new=case.new_tokens),
        lambda: read_bandwidth(read, THREADS),
    )
    share = ours * read / bandwidth
    row(
        f"decode, {pair}",
        case.label,
        f"{ours:.1f}",
        f"{theirs:.1f}",
        f"{ours / theirs:.2f}x, {share:.0%} of {bandwidth / 1e9:.0f} GB/s",
        f"1.5x or 85%: {verdict(ours >= 1.5 * theirs or share >= 0.85)}",
    )


def prefill(peer: Peer, case: Case) -> None:
    model, precision, pair = our_side(peer, case)
    ours = bench(model, precision, case.prompt_tokens, 0)[0]
    theirs = peer.speed(case.name, case.kind, prompt=case.prompt_tokens)
    ratio_row(f"prefill {case.prompt_tokens}, {pair}", case.label, ours, theirs, 2)


def routing(peer: Peer, case: Case) -> None:
    """Random weights that sent every token to the same few experts would flatter both engines."""
    file = gguf_file(peer, case)
    experts = open_checkpoint(file).spec.layers[0].experts
    if case.name not in RANDOM or experts is None:
        return
    model = load(file, draft="off")
    ids = [0, *(step.id for step in model.generate([0], seed=0, max_tokens=ROUTED_TOKENS))]
    taps = frozenset(f"{n}.experts" for n in range(len(model.info.spec.layers)))
    (tapped,) = model.new_cache().passes(ids, 1, taps=taps, all_logits=False)
    ours = _spread(np.array([tapped[name] for name in taps]))
    lots = np.random.default_rng(0).random((len(taps), len(ids) - 1, experts.count))
    even = _spread(lots.argsort()[..., : experts.chosen])
    row(
        f"experts in effect, of {experts.count}, over {len(ids) - 1} tokens : drawn by lot",
        case.label,
        f"{ours:.1f}",
        f"{even:.1f}",
        f"{ours / even:.2f}x",
        f"0.9x: {verdict(ours >= 0.9 * even)}",
    )


def _spread(chosen: np.ndarray) -> float:
    """The perplexity of a layer's choices, on average. `chosen` is [layer, token, choice]."""
    shares = [np.unique_counts(layer).counts / layer.size for layer in chosen]
    return float(np.mean([np.exp(-(share * np.log(share)).sum()) for share in shares]))


SECTIONS = {section.__name__: section for section in (files, decode, prefill, routing)}


def main() -> None:
    sections = list(SECTIONS)
    names = [*GRANITES, *RANDOM]
    parser = peer_parser(__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    options = parser.parse_args()
    peer = Peer(options.programs, options.files)
    heading("measure", "model", "glasschat", "peer", "result", "target")
    # Model by model, so that each file is read from the disk only once.
    for case in CASES:
        for name, section in SECTIONS.items():
            if case.name in options.models and name in options.only:
                section(peer, case)


if __name__ == "__main__":
    main()
