"""glasschat beside the fastest CPU engine of each row: the tables of docs/performance.md.

Every peer's settings have a trial, and the fastest few then take turns with glasschat. The
trials go to standard error.
"""

import math
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import replies
from benchmarks.accuracy import accuracy
from benchmarks.bandwidth import dot_peak, read_bandwidth
from benchmarks.common import (
    GLASSCHAT,
    GRANITES,
    SIZES,
    THREADS,
    bench,
    heading,
    ratio_row,
    ratios,
    row,
    run_measured,
    smol,
    verdict,
)
from benchmarks.contenders import Contender, contenders
from benchmarks.peer import PAIRS, Peer, peer_parser
from glasschat.engine import load
from glasschat.engine.backends.cpu.jit.isa import choose_isa
from glasschat.engine.footprint import footprint
from glasschat.engine.speed import measure_speed

NEW_TOKENS = 48
SHORT_PROMPT = 16
DEEP = 4096
SEQUENCES = 8
PAIRS_OF_RUNS = 7
CLOSE = 0.85
PREFILL, DECODE = 0, 1

type Test = tuple[int, int, int]  # prompt tokens, new tokens, sequences


def trials(peers: list[Contender], size: str, precision: str, test: Test) -> dict:
    speeds = {}
    for peer in peers:
        with peer.timing(size, precision) as timed:
            speeds[peer] = timed(*test)
        print(size, precision, test, peer, speeds[peer], file=sys.stderr, flush=True)
    return speeds


def race(
    peers: list[Contender], size: str, precision: str, test: Test, *ours: Callable, rounds: int
) -> tuple[Contender, list[tuple]]:
    """The fastest peer, and its speeds, followed by the results of each of `ours`."""
    measure = DECODE if test[1] > 1 else PREFILL
    speeds = trials(peers, size, precision, test)
    # One trial is too noisy to choose between those that are close.
    ranked = sorted(speeds, key=lambda peer: speeds[peer][measure], reverse=True)
    least = CLOSE * speeds[ranked[0]][measure]
    theirs = {peer: [] for peer in ranked[:3] if speeds[peer][measure] >= least}
    results = []
    with ExitStack() as stack:
        timers = {peer: stack.enter_context(peer.timing(size, precision)) for peer in theirs}
        for _ in range(rounds):
            for peer, timed in timers.items():
                theirs[peer].append(timed(*test)[measure])
            results.append([measured() for measured in ours])
    best = max(theirs, key=lambda peer: median(theirs[peer]))
    return best, [theirs[best], *zip(*results, strict=True)]


def race_row(
    measure: str, size: str, ours, theirs, peer: Contender, target: float, note=""
) -> None:
    ratio, shown = ratios(ours, theirs)
    speeds = f"{median(ours):,.1f}", f"{median(theirs):,.1f}, {peer.engine}"
    row(measure, size, *speeds, shown + note, f"{target:g}x: {verdict(ratio >= target)}")


def _speed(model, measure: int, **sizes: int) -> float:
    return measure_speed(model, **{"prompt_tokens": 0, "new_tokens": 0, **sizes})[measure]


def decode(peers: list[Contender], size: str) -> None:
    for precision in ("q8", "q4"):
        model = load(smol(size), precision=precision, draft="off")
        read = footprint(model.checkpoint, precision, SHORT_PROMPT + NEW_TOKENS // 2)
        peer, (theirs, ours, bandwidths) = race(
            peers,
            size,
            precision,
            (SHORT_PROMPT, NEW_TOKENS, 1),
            partial(_speed, model, DECODE, new_tokens=NEW_TOKENS, depth=SHORT_PROMPT),
            partial(read_bandwidth, read, THREADS),
            rounds=PAIRS_OF_RUNS,
        )
        share, _ = ratios([speed * read for speed in ours], bandwidths)
        note = f"; {share:.0%} of {median(bandwidths) / 1e9:.0f} GB/s, {read / 1e6:,.0f} MB"
        race_row(f"decode, {precision} : {PAIRS[precision]}", size, ours, theirs, peer, 1.5, note)


def _share_of_peak(model, speeds, peaks) -> str:
    """Of the layers' matrices. Attention's own products are not counted."""
    if None in peaks:
        return ""
    shapes = model.checkpoint.spec.matrix_shapes()
    products = sum(math.prod(shape) for name, shape in shapes.items() if name != "head")
    return f"; {ratios([speed * products for speed in speeds], peaks)[0]:.0%} of peak"


def prefill(peers: list[Contender], size: str) -> None:
    model = load(smol(size), precision="q8", draft="off")
    peer, (theirs, ours, peaks) = race(
        peers,
        size,
        "q8",
        (512, 1, 1),
        partial(_speed, model, PREFILL, prompt_tokens=512),
        partial(dot_peak, THREADS),
        rounds=3 if size == "1.7B" else PAIRS_OF_RUNS,
    )
    race_row("prefill 512", size, ours, theirs, peer, 2, _share_of_peak(model, ours, peaks))


def deep(peers: list[Contender], size: str) -> None:
    """One run each, for these are long. The peers' flash attention is meant for them."""
    model = load(smol(size), precision="q8", draft="off")
    flash = [peer for peer in peers if peer.flash_attention]
    speeds = trials(flash, size, "q8", (DEEP, NEW_TOKENS, 1))
    reading = _speed(model, PREFILL, prompt_tokens=DEEP)
    writing = _speed(model, DECODE, new_tokens=NEW_TOKENS, depth=DEEP)
    notes = _share_of_peak(model, [reading], [dot_peak(THREADS)]), ""
    for measure, name, ours in ((PREFILL, "prefill", reading), (DECODE, "decode at", writing)):
        peer = max(speeds, key=lambda peer, measure=measure: speeds[peer][measure])
        race_row(f"{name} {DEEP:,}", size, [ours], [speeds[peer][measure]], peer, 2, notes[measure])


def batch(peers: list[Contender], size: str) -> None:
    if size != "1.7B":
        return
    model = load(smol(size), precision="q8", draft="off")
    new = NEW_TOKENS // 2
    timed = partial(_speed, model, DECODE, new_tokens=new, depth=SHORT_PROMPT)
    test = SHORT_PROMPT, new, SEQUENCES
    together = partial(timed, sequences=SEQUENCES)
    peer, (theirs, ours, alone) = race(peers, size, "q8", test, together, timed, rounds=3)
    race_row(f"{SEQUENCES} sequences", size, ours, theirs, peer, 1.5)
    target = 5 if "vnni" in choose_isa().name else 3
    ratio, shown = ratios(ours, alone)
    speeds = f"{median(ours):.1f}", f"{median(alone):.1f}, one alone"
    row(f"{SEQUENCES} sequences", size, *speeds, shown, f"{target}x: {verdict(ratio >= target)}")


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


RACES = {section.__name__: section for section in (decode, prefill, deep, batch)}
CHECKS = {section.__name__: section for section in (accuracy, memory, crowded)}


def main() -> None:
    sections = [*RACES, "replies", *CHECKS]
    parser = peer_parser(__doc__)
    parser.add_argument("--ik", type=Path, help="the folder of ik_llama.cpp's programs")
    parser.add_argument("--openvino", type=Path, help="a Python with openvino-genai, optimum-intel")
    parser.add_argument("--sizes", nargs="+", default=[*SIZES, *GRANITES])
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--without", nargs="+", default=[], help="engines to leave out, by name")
    options = parser.parse_args()
    llama_cpp = Peer(options.programs, options.files)
    found = contenders(llama_cpp, options.ik, options.openvino)
    peers = [peer for peer in found if peer.engine not in options.without]
    heading("measure", "model", "glasschat", "peer", "result", "target")
    for section in options.only:
        for size in options.sizes:
            if section == "replies":
                replies.compare(peers, size)
            elif size in SIZES and section in RACES:
                RACES[section](peers, size)
            elif size in SIZES or section == "accuracy":
                CHECKS[section](llama_cpp, size)


if __name__ == "__main__":
    main()
