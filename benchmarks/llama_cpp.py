"""glasschat beside a native llama.cpp: the table of docs/performance.md."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import app, texts, transformers_peer
from benchmarks.accuracy import accuracy
from benchmarks.bandwidth import read_bandwidth
from benchmarks.common import (
    GLASSCHAT,
    SIZES,
    THREADS,
    bench,
    first_token,
    heading,
    interleaved,
    ratio_row,
    row,
    run_measured,
    smol,
    verdict,
)
from benchmarks.peer import PAIRS, Peer, server_reply
from glasschat.engine import load
from glasschat.engine.footprint import footprint
from glasschat.weights.checkpoint import open_checkpoint

NEW_TOKENS = 64


def decode(peer: Peer, size: str) -> None:
    for precision, kind in PAIRS.items():
        read = footprint(open_checkpoint(smol(size)), precision, NEW_TOKENS // 2)
        ours, theirs, bandwidth = interleaved(
            3,
            lambda precision=precision: bench(smol(size), precision, 0, NEW_TOKENS)[1],
            lambda kind=kind: peer.speed(size, kind, new=NEW_TOKENS),
            lambda read=read: read_bandwidth(read, THREADS),
        )
        target, share = 1.5 if precision == "exact" else 2, ours * read / bandwidth
        excused = share >= 0.9 and (size != "135M" or precision == "exact")
        result = f"{ours / theirs:.2f}x, {share:.0%} of {bandwidth / 1e9:.0f} GB/s"
        row(
            f"decode, {precision} : {kind}",
            size,
            f"{ours:.1f}",
            f"{theirs:.1f}",
            result,
            f"{target}x: {verdict(ours >= target * theirs or excused)}",
        )


def prefill(peer: Peer, size: str) -> None:
    for tokens, rounds in ((512, 3 if size != "1.7B" else 1), (4096, 1)):
        speeds = interleaved(
            rounds,
            lambda n=tokens: bench(smol(size), "q8", n, 0)[0],
            lambda n=tokens: peer.speed(size, "Q8_0", prompt=n),
        )
        ratio_row(f"prefill {tokens:,}, q8 : Q8_0", size, *speeds, 2)


def depth(peer: Peer, size: str) -> None:
    if size != "1.7B":
        ours, theirs = (
            bench(smol(size), "q8", 0, NEW_TOKENS, 4096)[1],
            peer.speed(size, "Q8_0", new=NEW_TOKENS, depth=4096),
        )
        ratio_row("decode at 4,096, q8 : Q8_0", size, ours, theirs, 2.5 if size == "135M" else 2)


def memory(peer: Peer, size: str) -> None:
    command = (
        GLASSCHAT,
        "generate",
        "-m",
        smol(size),
        "--precision",
        "q8",
        "--raw",
        "--max-tokens",
        16,
        "1" * 496,
    )
    ours, theirs = [run_measured(*command)[1] for _ in range(2)][1], peer.memory(size, "Q8_0")
    row(
        "peak MB at 512 tokens, q8 : Q8_0",
        size,
        f"{ours:,.0f}",
        f"{theirs:,.0f}",
        f"{ours - theirs:+,.0f}",
        f"+250: {verdict(ours <= theirs + 250)}",
    )


def timed_reply(model, prompt: str, sampling) -> tuple[int, float, float]:
    """Tokens, seconds from the first to the last, and seconds in all."""
    started = time.perf_counter()
    times = [
        time.perf_counter() for _ in model.generate([{"role": "user", "content": prompt}], sampling)
    ]
    return len(times) - 1, times[-1] - times[0], times[-1] - started


def replies(peer: Peer, size: str) -> None:
    if size != "1.7B":
        return
    draft = "-md", peer.gguf("135M", "Q8_0"), "--spec-type", "draft-simple"
    drafted, plain = load(smol(size)), load(smol(size), draft="off")
    sampling, results = (
        plain.info.sampling.with_changes({"seed": 1, "max_tokens": 200, "top": 10}),
        [],
    )
    with peer.server(size) as (url, _), peer.server(size, *draft) as (speculating, _):
        for name, prompt in texts.PROMPTS.items():
            on, off = (timed_reply(model, prompt, sampling) for model in (drafted, plain))
            results.append(
                [on[:2], off[:2], *(server_reply(u, prompt, sampling) for u in (url, speculating))]
            )
            speeds = [tokens / seconds for tokens, seconds in results[-1]]
            gain = off[2] / on[2]
            result = f"{speeds[0] / speeds[2]:.2f}x; {gain:.2f}x `--draft off`"
            row(
                f"reply: {name}",
                size,
                f"{speeds[0]:.1f}",
                f"{speeds[2]:.1f}",
                result,
                f"0.95x off: {verdict(gain >= 0.95)}",
            )
    ours, _, theirs, speculated = (tokens / seconds for tokens, seconds in np.sum(results, 0))
    ratio_row("replies overall", size, ours, theirs, 2)
    row(
        "the same, llama.cpp drafting with 135M",
        size,
        f"{ours:.1f}",
        f"{speculated:.1f}",
        f"{ours / speculated:.2f}x",
        "",
    )


def starting(peer: Peer, size: str) -> None:
    if size != "135M":
        return
    ours, theirs = interleaved(
        3, lambda: first_token(smol(size)), lambda: transformers_peer.first_token(smol(size))
    )
    row(
        "warm start, seconds : transformers",
        size,
        f"{ours:.2f}",
        f"{theirs:.2f}",
        f"{ours / theirs:.2f}x",
        f"0.25x: {verdict(ours <= theirs / 4)}",
    )
    with app.fresh_home(share_caches=False):
        cold = first_token(smol(size))
    row("first start ever, seconds", size, f"{cold:.1f}", "", "", f"20: {verdict(cold <= 20)}")


def crowded(peer: Peer, size: str) -> None:
    def speed(threads: int = THREADS) -> float:
        return bench(smol(size), "q8", 0, 2 * NEW_TOKENS, threads=threads)[1]

    quiet, many = speed(), speed(4 * THREADS)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        try:
            busy = speed()
        finally:
            hog.kill()
    ratio_row("beside a busy process : quiet", size, busy, quiet, 0.4)
    ratio_row(f"{4 * THREADS} threads : {THREADS}", size, many, quiet, 0.4)


SECTIONS = {
    f.__name__: f
    for f in (
        decode,
        replies,
        prefill,
        depth,
        accuracy,
        memory,
        starting,
        crowded,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of llama-bench and its fellows")
    parser.add_argument(
        "--files", type=Path, default=Path("build/gguf"), help="where GGUF files are kept"
    )
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    options = parser.parse_args()
    heading("measure", "model", "glasschat", "peer", "result", "target")
    for section in options.only:
        for size in options.sizes:
            SECTIONS[section](Peer(options.programs, options.files), size)


if __name__ == "__main__":
    main()
