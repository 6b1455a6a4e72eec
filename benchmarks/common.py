"""What the benchmarks share."""

import json
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from glasschat.engine.backends.cpu.jit.isa import choose_isa
from glasschat.engine.machine import usable_cores

GLASSCHAT = str(Path(sys.executable).with_name("glasschat"))
SIZES = ("135M", "360M", "1.7B")
GRANITES = {
    "granite-moe": "ibm-granite/granite-3.1-1b-a400m-instruct",
    "granite-350m": "ibm-granite/granite-4.0-350m",
}
THREADS = usable_cores()


def smol(size: str) -> str:
    return f"HuggingFaceTB/SmolLM2-{size}-Instruct"


def repository(name: str) -> str:
    """Of a Granite, or of a size of SmolLM2."""
    return GRANITES.get(name) or smol(name)


def heading(*columns: str) -> None:
    print(f"\n{platform.machine()}, {choose_isa().name}, {THREADS} threads\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def ratio_row(measure: str, size: str, ours: float, theirs: float, target: float) -> None:
    row(
        measure,
        size,
        f"{ours:,.1f}",
        f"{theirs:,.1f}",
        f"{ours / theirs:.2f}x",
        f"{target:g}x: {verdict(ours >= target * theirs)}",
    )


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, str]:
    """The median of the pairs' ratios, and that with their range."""
    each = [a / b for a, b in zip(ours, theirs, strict=True)]
    spread = f" ({min(each):.2f} to {max(each):.2f})" if len(each) > 1 else ""
    return median(each), f"{median(each):.2f}x{spread}"


def run(*command: object, both: bool = False) -> str:
    """Its standard output, and its standard error too if there is none, or if `both`."""
    done = subprocess.run(
        list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr * (both or not done.stdout)


def run_measured(*command: object, until: str = "") -> tuple[float, float, str]:
    """Seconds until a line holding `until` is printed, peak memory in MB, and the output."""
    # A child's peak counts from before its exec, so a small process does the starting.
    starter = (
        "import os, sys; print(os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), "
        "0)[2].ru_maxrss)"
    )
    quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    started, seconds, lines = time.perf_counter(), 0.0, []
    with subprocess.Popen(
        [sys.executable, "-S", "-c", starter, *map(str, command)],
        stdout=subprocess.PIPE,
        text=True,
        **quiet,
    ) as process:
        for line in process.stdout:
            lines.append(line)
            seconds = seconds or (time.perf_counter() - started if until in line else 0)
    return (
        seconds,
        int(lines.pop()) / (1e6 if sys.platform == "darwin" else 1e6 / 1024),
        "".join(lines),
    )


def first_token(model: object, *flags: object) -> float:
    command = GLASSCHAT, "generate", "-m", model, "--json", "--max-tokens", 1, *flags, "Hello"
    return run_measured(*command, until='"token"')[0]


def bench(
    model: object, precision: str, prompt: int, new: int, depth: int = 0, threads: int = THREADS
) -> tuple[float, float]:
    """Prefill and decode speed, by the command that users have."""
    flags = "--prompt-tokens", prompt, "--new-tokens", new, "--depth", depth, "--threads", threads
    result = json.loads(
        run(GLASSCHAT, "bench", "-m", model, "--precision", precision, "--json", *flags)
    )
    return result["prefill_tokens_per_second"], result["decode_tokens_per_second"]


def interleaved(rounds: int, *contenders: Callable[[], float]) -> list[float]:
    """Each contender's median. Taking turns spreads a noisy machine's moods over them all."""
    results = [[contender() for contender in contenders] for _ in range(rounds)]
    return [median(column) for column in zip(*results, strict=True)]
