"""A native llama.cpp, driven through its own programs."""

import argparse
import json
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

from benchmarks.common import THREADS, repository, run, run_measured
from benchmarks.gguf_writer import write_gguf
from glasschat.weights.checkpoint import open_checkpoint

PAIRS = {"q8": "Q8_0", "q4": "Q4_0", "exact": "BF16"}
CHUNK, CHUNKS = 512, 1
LONGEST_WARM_UP = 512  # tokens
SHORT_WARM_UP = 8
LARGE = 2 * 10**9  # bytes of a file


@contextmanager
def serving(
    *command: object, context: int | None = 2048, slots: int = 1
) -> Iterator[tuple[str, subprocess.Popen]]:
    """Runs llama-server on localhost or, with no `context`, `glasschat serve`."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    flags = "--host", "127.0.0.1", "--port", port
    if context:
        flags += "-c", context, "-np", slots
    process = subprocess.Popen(
        list(map(str, command + flags)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        while process.poll() is None:
            with suppress(OSError), urlopen(f"{url}/health"):
                break
            time.sleep(0.1)
        yield url, process
    finally:
        process.kill()
        process.wait()


class Peer:
    def __init__(self, programs: Path, files: Path) -> None:
        self.programs, self.files = programs, files
        files.mkdir(parents=True, exist_ok=True)

    def path(self, name: str, kind: str) -> Path:
        return self.files / f"{name}-{kind}.gguf"

    def gguf(self, name: str, kind: str) -> Path:
        path = self.path(name, kind)
        if not path.exists() and kind == "F16":
            write_gguf(open_checkpoint(repository(name)).files[0].parent, path)
        elif not path.exists():
            run(self.programs / "llama-quantize", self.gguf(name, "F16"), path, kind)
        return path

    def _bench(self, name: str, kind: str) -> tuple[object, ...]:
        return (
            self.programs / "llama-bench",
            "-m",
            self.gguf(name, kind),
            "-t",
            THREADS,
            "-r",
            1,
            "-o",
            "json",
        )

    def speed(self, name: str, kind: str, prompt: int = 0, new: int = 0, depth: int = 0) -> float:
        """The better of flash attention on and off."""
        flags = ["-fa", "0,1", "-n", new, "-d", depth]
        if prompt > LONGEST_WARM_UP or (prompt and self.gguf(name, kind).stat().st_size > LARGE):
            # Its own warm-up would read the whole prompt once more.
            flags += ["-p", f"{SHORT_WARM_UP},{prompt}", "--no-warmup"]
        else:
            flags += ["-p", prompt]
        results = json.loads(run(*self._bench(name, kind), *flags))
        return max(result["avg_ts"] for result in results if result["n_prompt"] == prompt)

    def memory(self, name: str, kind: str) -> float:
        return run_measured(*self._bench(name, kind), "-fa", 1, "-p", 512, "-n", 0, "--no-warmup")[
            1
        ]

    def divergences(self, name: str, text: str) -> list[float]:
        """Of Q8_0 and Q4_0 from F16, over the second half of each chunk."""
        (source := self.files / "text.txt").write_text(text)
        base = self.files / "base.logits"
        common = (
            self.programs / "llama-perplexity",
            "-t",
            THREADS,
            "-c",
            CHUNK,
            "--kl-divergence-base",
            base,
        )
        run(*common, "-m", self.gguf(name, "F16"), "-f", source, "--chunks", CHUNKS, "--no-escape")
        reports = (
            run(*common, "-m", self.gguf(name, kind), "--kl-divergence")
            for kind in ("Q8_0", "Q4_0")
        )
        return [float(re.search(r"Mean +KLD: +([\d.]+)", report)[1]) for report in reports]


def peer_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("programs", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument(
        "--files", type=Path, default=Path("build/gguf"), help="where the peers' models are kept"
    )
    return parser
