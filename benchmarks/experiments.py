"""Sweeps, edits, samples and the first "why" page.

python -m benchmarks.experiments [--transformer-lens PYTHON] [sweep edits samples why]
"""

import argparse
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import texts
from benchmarks.app import STEADY, STEP_MODE, STORY, App, fresh_home
from benchmarks.common import THREADS, heading, ratios, repository, row, smol, verdict
from glasschat.engine import Inspector, Message, load
from glasschat.weights.common.paths import own_folder

GPT2 = "openai-community/gpt2"
CLEAN = "When Mary and John went to the store, John gave a drink to"
# Where the texts part decides how much a sweep can skip.
CORRUPT = {
    "they part at token 9 of 14": CLEAN.replace("John gave", "Mary gave"),
    "they part at token 1": CLEAN.replace("Mary and John", "John and Mary").replace(
        "John gave", "Mary gave"
    ),
}
MODELS = [("135M", "q8"), ("360M", "exact"), ("360M", "q8"), ("granite-moe", "q8")]
QUESTION = [Message("user", STORY)]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def ratio_row(measure: str, ours: list[float], others: list[float], target: float) -> None:
    speedup, shown = ratios(others, ours)
    times = f"{median(ours):.2f} s", f"{median(others):.2f} s"
    row(measure, *times, shown, f"{target:g}x: {verdict(speedup >= target)}")


def sweep(python: str, rounds: int) -> None:
    model = load(GPT2, draft="off")
    target, against = model.tokenizer.encode(" Mary John")
    command = [python, Path(__file__).with_name("transformer_lens_worker.py"), GPT2, str(THREADS)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as peer:

        def race(corrupt: str, *, batched: bool) -> tuple[float, float]:
            job = {"clean": model.document(CLEAN), "corrupt": model.document(corrupt)}
            job |= {"target": target, "against": against, "batched": batched}
            print(json.dumps(job), file=peer.stdin, flush=True)
            theirs, expected = json.loads(peer.stdout.readline())
            model.cache.crop(0)
            started = time.perf_counter()
            ours = Inspector(model, CLEAN).patch(corrupt, target, against)
            took = time.perf_counter() - started
            np.testing.assert_allclose(ours.values, expected, atol=0.01)
            return took, theirs

        race(CORRUPT["they part at token 1"], batched=True)  # warms both
        for name, corrupt in CORRUPT.items():
            for batched in (False, True):
                ours, theirs = zip(
                    *(race(corrupt, batched=batched) for _ in range(rounds)), strict=True
                )
                how = "batched by hand" if batched else "its own call"
                ratio_row(f"144 heads, {name} : TransformerLens, {how}", ours, theirs, 3)


def _decode_in_turns(*models) -> list[float]:
    """A token each, so that the machine's moods fall on all alike."""
    ban = list(models[0].tokenizer.end_ids)
    replies = [model.generate(QUESTION, max_tokens=129, ban=ban) for model in models]
    steps = [[seconds(reply.advance) for reply in replies] for _ in range(129)]
    return np.sum(steps[1:], axis=0).tolist()


def edits(rounds: int) -> None:
    """Without guessing, whose gain depends on the words, which the edits change."""
    for name, precision in MODELS:
        plain = load(repository(name), precision=precision, draft="off")
        layers = range(1, len(plain.info.spec.layers))
        vector = plain.steering_vector("I am happy", "I am sad", layers)
        edited = plain.edited(off=["9.6", "10.7", "12.mlp"], steer=vector)

        times = [_decode_in_turns(edited, plain) for _ in range(rounds)]
        measure = f"128 tokens, three parts off and every layer steered : plain, {name} {precision}"
        ratio_row(measure, *zip(*times, strict=True), 0.9)


def samples(rounds: int) -> None:
    """The lone runs guess, and find their prompt cached."""
    for name, precision in MODELS:
        model = load(repository(name), precision=precision)
        settings = {"max_tokens": 64, "ban": list(model.tokenizer.end_ids)}
        model.generate(QUESTION).peek()

        def race(seed: int, model=model, settings=settings) -> tuple[float, float]:
            batch = model.sample(QUESTION, 16, seed=seed, **settings)
            lone = [model.generate(QUESTION, seed=seed + n, **settings) for n in range(16)]
            times = seconds(batch.answers), seconds(lambda: [list(reply) for reply in lone])
            assert [reply.text for reply in batch.replies] == [reply.text for reply in lone]
            return times

        times = [race(16 * n) for n in range(rounds)]
        measure = f"16 samples of 64 tokens : 16 runs, {name} {precision}"
        ratio_row(measure, *zip(*times, strict=True), 3)


@contextmanager
def _without_kernels() -> Iterator[None]:
    weights = own_folder("cache") / "weights"
    with fresh_home(share_caches=False):
        own_folder("cache").mkdir()
        (own_folder("cache") / "weights").symlink_to(weights)
        yield


def why(rounds: int) -> None:
    """From the key to the drawn page, each time in a new process with no kernel compiled."""
    model = load(smol("360M"), draft="off")
    prompt = model.tokenizer.decode(model.document(texts.PROSE)[:960])
    for precision in ("exact", "q8"):
        times = []
        flags = "-m", smol("360M"), "--precision", precision, "--max-tokens", 20, *STEADY
        for _ in range(rounds):
            with _without_kernels(), closing(App(*flags)) as app:
                app.wait_for("· cpu")
                app.rest(3)  # as long as it takes to type a few words
                app.reply_speed(prompt, 20)
                app.latency(STEP_MODE, "paused")
                app.rest(0.5)
                times.append(app.latency("i", "The model gave") / 1000)
        spread = f"{median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"
        met = verdict(median(times) <= 1)
        row(
            f"the first “why” page at 1,000 tokens, 360M {precision}", spread, "", "", f"1 s: {met}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=["sweep", "edits", "samples", "why"])
    parser.add_argument("--transformer-lens", metavar="PYTHON", help="One that has it installed.")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    heading("measure", "glasschat", "the other", "speed", "target")
    if "sweep" in arguments.sections and arguments.transformer_lens:
        sweep(arguments.transformer_lens, arguments.rounds)
    for section in (edits, samples, why):
        if section.__name__ in arguments.sections:
            section(arguments.rounds)
