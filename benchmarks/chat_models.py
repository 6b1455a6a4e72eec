"""Compares small chat models, to choose the default.

python -m benchmarks.chat_models [MODEL ...]           scores, greedy, at `exact`
python -m benchmarks.chat_models --speed [MODEL ...]   speed and first start, on a quiet machine

Two prompts are noise: of the quick models within two of the best quick one, the smallest wins.
"""

import argparse
import json
import os
import sys
from itertools import cycle
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.chat_prompts import QUESTIONS, Question
from benchmarks.common import GRANITES, SIZES, bench, first_token, heading, row, smol, verdict
from benchmarks.families import active_bytes
from glasschat.engine import Message, Model, Sampling, load
from glasschat.engine.footprint import usual_precision
from glasschat.weights.checkpoint import open_checkpoint

CANDIDATES = (*map(smol, SIZES), *GRANITES.values(), "allenai/OLMo-2-0425-1B-Instruct")
MAX_TOKENS = 40
# What "quick" means, on two cores at the model's default precision.
CORES = 2
LEAST_TOKENS_PER_SECOND = 30
LONGEST_FIRST_START = 60  # seconds, once it is downloaded


def answer(model: Model, question: Question) -> str:
    roles = cycle(("user", "assistant"))
    messages = [Message(role, text) for role, text in zip(roles, question.turns, strict=False)]
    reply = model.generate(messages, Sampling(temperature=0, max_tokens=MAX_TOKENS))
    list(reply)
    return reply.text


def score(name: str, threads: int | None) -> None:
    """Each reply goes to stderr, so that its mark can be checked."""
    model = load(name, precision="exact", threads=threads, context=512, draft="off")
    passed = dict.fromkeys(QUESTIONS, 0)
    for kind, questions in QUESTIONS.items():
        for question in questions:
            reply = answer(model, question)
            right = question.check(reply)
            passed[kind] += right
            print(json.dumps([name, right, question.turns[-1], reply]), file=sys.stderr, flush=True)
    checkpoint = model.checkpoint
    precision = usual_precision(checkpoint)
    download = f"{checkpoint.size / 1e6:,.0f}"
    read = f"{active_bytes(checkpoint, precision) / 1e6:,.0f} at {precision}"
    row(name, *passed.values(), sum(passed.values()), download, read)


def speed(name: str) -> None:
    """With an empty home, so that the first start compiles and converts as a newcomer's does."""
    precision = usual_precision(open_checkpoint(name))
    with TemporaryDirectory() as home, patch.dict(os.environ, GLASSCHAT_HOME=home):
        start = first_token(name, "--threads", CORES)
        _, decode = bench(name, precision, 0, 64, threads=CORES)
    quick = decode >= LEAST_TOKENS_PER_SECOND and start <= LONGEST_FIRST_START
    row(name, precision, f"{decode:.1f}", f"{start:.1f}", verdict(quick))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=CANDIDATES)
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--threads", type=int, help="for the scores")
    arguments = parser.parse_args()
    if arguments.speed:
        heading("model", "precision", "tokens a second", "first start, seconds", "quick")
        for name in arguments.models:
            speed(name)
    else:
        heading("model", *QUESTIONS, "score", "download, MB", "MB read for a token")
        for name in arguments.models:
            score(name, arguments.threads)


if __name__ == "__main__":
    main()
