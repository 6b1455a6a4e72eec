"""Real replies at the default temperature, where every engine may guess as well as it can."""

import sys
import time
from contextlib import ExitStack
from itertools import islice
from typing import NamedTuple

from benchmarks import texts
from benchmarks.common import repository, row, smol, verdict
from benchmarks.contenders import DRAFT, SAMPLING, Contender, Reply
from glasschat.engine import Message, load
from glasschat.engine.guessing.speculator import Speculator

MAX_TOKENS = 80
TURN_TOKENS = 8
TRIAL_TOKENS = 40
TRIAL_PROMPTS = [texts.TUNING_PROMPTS[kind] for kind in ("advice", "code", "rewrite")]
LEAST_GAIN = 0.95
IN_THE_RUNNING = 0.8  # of the fastest plain speed, for an engine's guessing to be tried


class Case(NamedTuple):
    precision: str
    with_draft: bool
    target: float


CASES = {
    "1.7B": [Case("q8", True, 3), Case("q8", False, 2)],
    "360M": [Case("q8", False, 2), Case("exact", True, 2), Case("exact", False, 2)],
    "granite-moe": [Case("q8", False, 1.5)],
}


def _speed(replies: list[Reply]) -> float:
    return sum(reply.tokens for reply in replies) / sum(reply.seconds for reply in replies)


def _our_replies(model, speculators: dict, prompt: str, sampling: dict) -> dict[object, Reply]:
    """They take turns every few tokens, so that the machine is the same for all.

    Guessing knows nothing of earlier replies, as in a new process.
    """
    read = model.new_cache()
    model.generate([Message("user", prompt)], cache=read).peek()
    steps = {}
    for who, speculator in speculators.items():
        model.speculator = speculator and Speculator(model.tokenizer, speculator.draft)
        steps[who] = iter(model.generate([Message("user", prompt)], cache=read.fork(), **sampling))
        next(steps[who])
    replies = dict.fromkeys(steps, Reply(0, 0))
    for _ in range(0, sampling["max_tokens"], TURN_TOKENS):
        for who, (tokens, seconds, _) in replies.items():
            started = time.perf_counter()
            more = len(list(islice(steps[who], TURN_TOKENS)))
            replies[who] = Reply(tokens + more, seconds + time.perf_counter() - started)
    return replies


def _finalists(
    peers: list[Contender], name: str, cases: list[Case], sampling: dict
) -> list[Contender]:
    """The fastest without a draft model, and the fastest with one if a case allows it."""
    precision = cases[0].precision
    speeds = {}

    def try_out(peer: Contender) -> None:
        with peer.replying(name, precision) as reply:
            replies = [reply(p, sampling | {"max_tokens": TRIAL_TOKENS}) for p in TRIAL_PROMPTS]
        speeds[peer] = _speed(replies)
        guessed = sum(reply.guessed for reply in replies)
        print(name, precision, peer, speeds[peer], f"{guessed=}", file=sys.stderr, flush=True)

    for peer in peers:
        for variant in peer.at_16_bits() if precision == "exact" else [peer]:
            try_out(variant)
    ways = ["none", "lookup", *["draft"] * any(case.with_draft for case in cases)]
    plain_by_engine = {peer.engine: peer for peer in sorted(speeds, key=speeds.get)}
    least = IN_THE_RUNNING * max(speeds.values())
    for plain in [peer for peer in plain_by_engine.values() if speeds[peer] >= least]:
        for peer in plain.ways_to_guess():
            if peer.guessing in ways:
                try_out(peer)
    by_draft = {peer.guessing == "draft": peer for peer in sorted(speeds, key=speeds.get)}
    return list(by_draft.values())


def _compare(peers: list[Contender], name: str, cases: list[Case]) -> None:
    precision = cases[0].precision
    draft = smol(DRAFT) if any(case.with_draft for case in cases) else "auto"
    model = load(repository(name), precision=precision, draft=draft)
    defaults = model.info.sampling.with_changes({"seed": 1, "max_tokens": MAX_TOKENS})
    sampling = {setting: getattr(defaults, setting) for setting in SAMPLING}
    speculators: dict[object, Speculator | None] = {
        case: model.speculator if case.with_draft else Speculator(model.tokenizer) for case in cases
    }
    speculators["off"] = None
    _our_replies(model, speculators, TRIAL_PROMPTS[0], sampling | {"max_tokens": TURN_TOKENS})
    finalists = _finalists(peers, name, cases, sampling)
    results: dict[object, list[Reply]] = {who: [] for who in (*speculators, *finalists)}
    with ExitStack() as stack:
        repliers = {peer: stack.enter_context(peer.replying(name, precision)) for peer in finalists}
        for kind, prompt in texts.PROMPTS.items():
            replies = _our_replies(model, speculators, prompt, sampling)
            replies |= {peer: reply(prompt, sampling) for peer, reply in repliers.items()}
            for who, reply in replies.items():
                results[who].append(reply)
            speeds = (f"{_speed([reply]):.1f}" for reply in replies.values())
            print(name, precision, kind, *speeds, file=sys.stderr, flush=True)
    for case in cases:
        allowed = [peer for peer in finalists if case.with_draft or peer.guessing != "draft"]
        peer = max(allowed, key=lambda peer: _speed(results[peer]))
        _rows(name, case, results[case], results["off"], peer, results[peer])


def _compared(ours: list[Reply], theirs: list[Reply]) -> tuple[float, float, str]:
    """The ratio over all prompts, the least for any one, and both in words."""
    each = [_speed([a]) / _speed([b]) for a, b in zip(ours, theirs, strict=True)]
    overall = _speed(ours) / _speed(theirs)
    return overall, min(each), f"{overall:.2f}x ({min(each):.2f} to {max(each):.2f})"


def _rows(name: str, case: Case, ours, plain, peer: Contender, theirs) -> None:
    measure = f"replies, {case.precision}" + " with a draft" * case.with_draft
    guessed = sum(reply.guessed for reply in theirs) / sum(reply.tokens for reply in theirs)
    described = f"{_speed(theirs):.1f}, {peer.engine}, {guessed:.0%} guessed"
    ratio, _, shown = _compared(ours, theirs)
    target = f"{case.target:g}x: {verdict(ratio >= case.target)}"
    row(measure, name, f"{_speed(ours):.1f}", described, shown, target)
    _, least, shown = _compared(ours, plain)
    target = f"each {LEAST_GAIN}x: {verdict(least >= LEAST_GAIN)}"
    row(measure, name, f"{_speed(ours):.1f}", f"{_speed(plain):.1f}, `--draft off`", shown, target)


def compare(peers: list[Contender], name: str) -> None:
    for precision in dict.fromkeys(case.precision for case in CASES.get(name, ())):
        _compare(peers, name, [case for case in CASES[name] if case.precision == precision])
