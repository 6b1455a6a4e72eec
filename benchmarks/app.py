"""The installed app in a pseudo-terminal, timed from a key to the bytes that answer it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median
from unittest.mock import patch

import pexpect
import psutil

from benchmarks import texts
from benchmarks.common import (
    GLASSCHAT,
    bench,
    heading,
    interleaved,
    row,
    run_measured,
    smol,
    verdict,
)
from glasschat.engine import Message, load
from glasschat.engine.inspection.trace import Trace
from glasschat.engine.speed import measure_speed
from glasschat.tui.conversations.database import store_path
from glasschat.tui.conversations.store import Store
from glasschat.tui.conversations.tree import Conversation, Node
from glasschat.weights.checkpoint import open_checkpoint
from glasschat.weights.common.paths import own_folder

LEFT, BACKSPACE, STEP_MODE, ESCAPE = "\x1b[D", "\x7f", "\x14", "\x1b"
STEADY = ("--seed", 1, "--ban", "<|im_end|>", "--draft", "off")
STORY = "Tell a long story about a lighthouse keeper."
ENDED = "token limit"
FIGURE = r"\d\.\d%"  # the inspector draws its new numbers in one frame


@contextmanager
def fresh_home(*, share_caches: bool = True) -> Iterator[None]:
    """No conversations and no settings."""
    (cache := own_folder("cache")).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, GLASSCHAT_HOME=home):
        if share_caches:
            Path(home, "cache").symlink_to(cache)
        yield


class App:
    """Reads the app's output without emulating a screen, which would take a core from it."""

    def __init__(self, *flags: object) -> None:
        self.started = time.perf_counter()
        environment = os.environ | {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
        self.child = pexpect.spawn(
            GLASSCHAT, list(map(str, flags)), env=environment, dimensions=(36, 120)
        )
        self.child.delaybeforesend = None

    def close(self) -> None:
        self.child.send("\x11")
        self.child.expect(pexpect.EOF)

    def wait_for(self, pattern: str, seconds: float = 60) -> str:
        seen, deadline = "", time.monotonic() + seconds
        while not (match := re.search(pattern, seen)):
            data = self.child.read_nonblocking(1 << 16, max(0, deadline - time.monotonic()))
            seen = seen[-200:] + re.sub(r"\x1b\[[\d;]*m", "", data.decode(errors="ignore"))
        return match[match.lastindex or 0]

    def rest(self, seconds: float = 0.15) -> None:
        with suppress(pexpect.TIMEOUT):
            self.wait_for("(?!)", seconds)

    def latency(self, keys: str, pattern: str) -> float:
        """In milliseconds."""
        started = time.perf_counter()
        self.child.send(keys)
        self.wait_for(pattern)
        return 1000 * (time.perf_counter() - started)

    def typical(self, presses: list[tuple[str, str]]) -> float:
        return median(self.rest() or self.latency(*press) for press in presses)

    def paste(self, text: str) -> None:
        self.child.send(f"\x1b[200~{text}\x1b[201~")

    def reply_speed(self, prompt: str, tokens: int) -> float:
        self.paste(prompt)
        self.child.send("\r")
        self.wait_for("▶")
        started = time.perf_counter()
        self.wait_for(ENDED)
        return (tokens - 1) / (time.perf_counter() - started)

    def processes(self) -> list[psutil.Process]:
        return [main := psutil.Process(self.child.pid), *main.children()]


def streaming(model: str, rounds: int) -> tuple[float, float, float]:
    """Tokens a second in the app and from `generate`, and the idle app's share of a core."""
    tokens, idle = {"135M": 900, "360M": 400}.get(model.split("-")[1], 200), []
    flags = "-m", model, "--max-tokens", tokens, *STEADY

    def inside() -> float:
        with fresh_home(), closing(App(*flags)) as app:
            app.wait_for("· cpu")
            speed = app.reply_speed(STORY, tokens)
            app.rest(1)
            before = _cpu_seconds(app)
            app.rest(3)
            idle.append((_cpu_seconds(app) - before) / 3)
            return speed

    def outside() -> float:
        command = map(str, [GLASSCHAT, "generate", *flags, STORY])
        with subprocess.Popen(
            list(command), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        ) as process:
            process.stdout.read(1)
            started = last = time.perf_counter()
            while process.stdout.read1():
                last = time.perf_counter()
                time.sleep(0.01)
        return (tokens - 1) / (last - started)

    return *interleaved(rounds, inside, outside), max(idle)


def timing_row(measure: str, value: float, limit: float, unit: str = "ms") -> None:
    row(measure, f"{value:,.0f} {unit}", f"{limit:,.0f} {unit}: {verdict(value <= limit)}")


def against_generate() -> None:
    for size, rounds in {"135M": 9, "360M": 3, "1.7B": 3}.items():
        inside, outside, idle = streaming(smol(size), rounds)
        share = f"{inside / outside:.0%} ({inside:.1f} : {outside:.1f} tokens a second)"
        row(f"streaming : `generate`, {size}", share, f"90%: {verdict(inside >= 0.9 * outside)}")
        row(f"idle, share of a core, {size}", f"{idle:.1%}", f"1%: {verdict(idle < 0.01)}")


def workbench() -> None:
    model = load(smol("360M"), draft="off")
    prompt = model.tokenizer.decode(model.document(texts.PROSE)[:3930])
    step = 1000 / bench(smol("360M"), "exact", 0, 32, 4000)[1]
    row("one decode step, 360M at 4,000 tokens", f"{step:.0f} ms", "")
    with fresh_home(), closing(App("-m", smol("360M"), "--max-tokens", 40, *STEADY)) as app:
        app.wait_for("· cpu")
        app.reply_speed(prompt, 40)
        app.child.send(STEP_MODE)
        app.wait_for("paused")
        # The count of tokens in the status line is drawn in the same frame as the new candidates.
        used = len(model.generate([Message("user", prompt)]).prompt_ids) + 40
        forward = [(" ", f"{used + n:,} / ") for n in range(1, 16)]
        back = [(BACKSPACE, f"{used + n:,} / ") for n in range(14, -1, -1)]
        timing_row("step", app.typical(forward), step + 20)
        timing_row("undo", app.typical(back), step + 20)
        timing_row(
            "change a setting",
            app.typical([("+", "temperature 0.8"), ("-", "temperature 0.7")] * 4),
            50,
        )
        timing_row(
            "move the cursor", app.typical([(LEFT, f"Token {40 - n} of") for n in range(9)]), 50
        )
        app.latency("i", "The model gave")
        app.latency("2", "Top sources")
        timing_row(
            "all heads, for a new token",
            app.typical([(LEFT, FIGURE)] * 5),
            3 * step + 100,
        )
        timing_row(
            "change layer or head",
            app.typical([(key, FIGURE) for key in "lhlhlhl"]),
            50,
        )
        app.latency("5", "by layer")
        timing_row(
            "all heads and the lens, for a new token",
            app.typical([(LEFT, FIGURE)] * 5),
            3 * step + 100,
        )


def inspection() -> None:
    """In this process, where the engine's own work can be counted."""
    model = load(smol("360M"), draft="off")
    ids, peaks = model.document(texts.PROSE), []
    before = measure_speed(model, 0, 64).decode_tokens_per_second
    for length in (1000, 2000, 4000):
        model.cache.logits(ids[:length])
        tracemalloc.start()
        trace = Trace(model, ids[:length])
        trace.attention(None, None)
        peaks.append(f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}")
        tracemalloc.stop()
    row("arrays for all heads at 1,000 / 2,000 / 4,000 tokens", f"{' / '.join(peaks)} MB", "")
    prompt = model.tokenizer.decode(ids[:3950])
    steps, computed = list(model.generate(prompt, max_tokens=40, seed=1)), model.cache.computed
    branch = model.generate(prompt, prefix=steps[:25])
    branch.advance(steps[25].top[3].id)
    row("earlier tokens computed again, branching 15 back", model.cache.computed - computed, "")
    after = measure_speed(model, 0, 64).decode_tokens_per_second
    row("decode after inspecting : before", f"{after / before:.0%}", "")


def _fill(conversations: int, messages: int) -> None:
    words = texts.PROSE.split()
    with closing(Store(store_path())) as store:
        for number in range(conversations):
            conversation = Conversation()
            leaf = conversation.root
            for turn in range(messages):
                start = (number * 131 + turn * 977) % (len(words) - 100)
                text = " ".join(words[start : start + (70 if turn % 2 else 12)])
                leaf = conversation.add(leaf, Node("assistant" if turn % 2 else "user", text))
            store.save(conversation)


def _first_paint() -> float:
    with closing(App("-m", smol("135M"))) as app:
        app.wait_for("Ask anything")
        return 1000 * (time.perf_counter() - app.started)


def many_conversations() -> None:
    for count in (0, 10_000):
        with fresh_home():
            _fill(count, 6)
            paint, usage = interleaved(
                5, _first_paint, lambda: 1000 * run_measured(GLASSCHAT, "--help")[0]
            )
            timing_row(f"first paint, {count:,} conversations", paint, 600)
            timing_row(f"`--help`, {count:,} conversations", usage, 200)
            with closing(Store(store_path())) as store:
                times = []
                for query in ("t", "the", "class attribute", "metaclass hook", "zebra", "") * bool(
                    count
                ):
                    started = time.perf_counter()
                    store.summaries(query)
                    times.append(1000 * (time.perf_counter() - started))
    timing_row("slowest of six searches in 10,000", max(times), 100)


def _echo(app: App) -> float:
    return app.typical([(letter, letter) for letter in "ЖЗИКЛМНОП"])


def long_chats() -> None:
    speeds, flags = (
        [],
        ("-m", smol("135M"), "--context", 2048, "--max-tokens", 400, *STEADY, "--continue"),
    )
    for messages in (2000, 40):  # both overflow the window, so both are read to the same depth
        with fresh_home():
            _fill(1, messages)
            with closing(App(*flags)) as app:
                app.wait_for("· cpu")
                speeds.append(median(app.rest() or app.reply_speed(STORY, 400) for _ in range(3)))
                if messages == 2000:
                    timing_row("typing, 2,000 messages", _echo(app), 50)
    row(
        "streaming, 2,000 messages : 40",
        f"{speeds[0] / speeds[1]:.0%}",
        f"90%: {verdict(speeds[0] >= 0.9 * speeds[1])}",
    )


def _cpu_seconds(app: App) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in app.processes())


def _rest_until_idle(app: App) -> None:
    before = -1.0
    while (now := _cpu_seconds(app)) - before > 0.05:
        before = now
        app.rest(1)


def reading_ahead() -> None:
    for size, precision in (("360M", "exact"), ("1.7B", "q8")):
        with fresh_home():
            _fill(1, 28)  # about 2,000 tokens
            with closing(App("-m", smol(size), "--max-tokens", 8, "--continue")) as app:
                app.wait_for("· cpu")
                app.rest(0.5)
                timing_row(f"typing while the chat is read, {size}", _echo(app), 50)
                waits = []
                for number in range(4):
                    app.paste(f"Say more about point {number}, please.")
                    _rest_until_idle(app)
                    waits.append(app.latency("\r", "▶"))
                    _rest_until_idle(app)
                before = _cpu_seconds(app)
                app.rest(5)
                idle = (_cpu_seconds(app) - before) / 5
        step = 1000 / bench(smol(size), precision, 0, 16, 2000)[1]
        timing_row(f"enter to first token, {size}, reopened chat", waits[0], 3 * step)
        timing_row(f"the same, in later turns, {size}", median(waits[1:]), 3 * step)
        row(f"idle after reading ahead, {size}", f"{idle:.1%}", f"1%: {verdict(idle < 0.01)}")


def long_reply() -> None:
    """A model with room for 10,000 tokens: the real weights, with the config's limit raised."""
    with fresh_home():
        source, folder = open_checkpoint(smol("135M")).files[0].parent, own_folder("data") / "model"
        shutil.copytree(source, folder, copy_function=lambda old, new: Path(new).symlink_to(old))
        (folder / "config.json").unlink()
        config = json.loads((source / "config.json").read_bytes()) | {
            "max_position_embeddings": 16384
        }
        (folder / "config.json").write_text(json.dumps(config))
        flags = "-m", folder, "--precision", "q8", "--context", 16384, "--max-tokens", 300, *STEADY
        model = load(folder, precision="q8", context=16384, draft="off")
        # In its true context, or the app would find other odds than these, and score it anew.
        prompt = model.generate([Message("user", STORY)]).prompt_ids
        ids = prompt + model.document(texts.PROSE)[:10_000]
        steps = list(model.score(ids, top=20, first=len(prompt)))
        reply = Node(
            "assistant",
            model=model.info.label,
            vocabulary=model.info.vocabulary,
            sampling=model.info.sampling,
        )
        reply.extend(steps)
        conversation = Conversation()
        conversation.add(conversation.add(conversation.root, Node("user", STORY)), reply)
        with closing(Store(store_path())) as store:
            store.save(conversation)
        with closing(App(*flags, "--continue")) as app:
            app.wait_for("/ 16,384")
            app.child.send("\x07")
            app.wait_for(ENDED)
            app.rest(1)
            app.latency("\x07", "Next token")
            long = 299 / app.latency("", ENDED) * 1000
            app.rest(1)
            app.latency("\x07", "Next token")
            timing_row("typing while a 10,000-token reply streams", _echo(app), 50)
            app.wait_for(ENDED)
            app.child.send("\x0e")
            app.rest(1)
            app.paste(reply.text)
            app.wait_for("pasted text")
            app.reply_speed("", 300)
            app.rest(1)
            app.latency("\x07", "Next token")
            short = 299 / app.latency("", ENDED) * 1000
    row(
        "streaming, a 10,000-token reply : a new one as deep",
        f"{long / short:.0%}",
        f"90%: {verdict(long >= 0.9 * short)}",
    )


def endurance() -> None:
    flags = "-m", smol("135M"), "--precision", "q4", "--context", 512, "--max-tokens", 24, *STEADY
    with fresh_home(), closing(App(*flags)) as app:
        app.wait_for("· cpu")
        sizes = []
        for turn in range(500):
            app.child.send(f"Say more about {turn}.\r")
            app.wait_for("Next token")
            app.wait_for(ENDED)
            sizes.append(sum(process.memory_info().rss for process in app.processes()) / 1e6)
        row("memory of app and engine, turn 100 → 500", f"{sizes[99]:.0f} → {sizes[-1]:.0f} MB", "")
        started = time.perf_counter()
        app.paste((texts.PROSE * 20)[: 10**6])
        app.wait_for("pasted text")
        row(
            "a pasted megabyte is attached after",
            f"{1000 * (time.perf_counter() - started):,.0f} ms",
            "",
        )
        timing_row("typing after that paste", _echo(app), 50)


if __name__ == "__main__":
    heading("measure", "result", "target")
    sections = {
        f.__name__: f
        for f in (
            workbench,
            against_generate,
            inspection,
            many_conversations,
            long_chats,
            reading_ahead,
            long_reply,
            endurance,
        )
    }
    for name in sys.argv[1:] or sections:
        sections[name]()
