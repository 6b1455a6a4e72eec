"""`glasschat serve` beside llama-server, with clients that stream as programs do.

python -m benchmarks.serving llama.cpp/build/bin --ik ik_llama.cpp/build/bin
"""

import asyncio
import json
import subprocess
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from typing import NamedTuple

import httpx2

from benchmarks.common import GLASSCHAT, THREADS, heading, ratios, row, smol, verdict
from benchmarks.contenders import DRAFT, IK_LLAMA_CPP, LLAMA_CPP, Fork
from benchmarks.peer import Peer, peer_parser, serving

CLIENTS = (1, 4, 8)
TOKENS = 64
SLOT_TOKENS = 1024
DOCUMENT_CHARACTERS = 2000
# The same on every side. The end token is banned, so that all replies are equally long.
SAMPLING = {"temperature": 0.7, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
NO_END = {"logit_bias": {"2": -100}}
SUBJECTS = ("tides", "bread", "chess", "glaciers", "vaccines", "bridges", "bees", "inflation")
ASKS = ("Explain {} to a child.", "Write a short story about {}.", "List facts about {}.")


class Reply(NamedTuple):
    text: str
    first: float  # seconds to the first token
    last: float
    usage: dict


async def ask(url: str, messages: list[dict], tokens: int, seed: int, **fields: object) -> Reply:
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    body = {"messages": messages, "max_tokens": tokens, "seed": seed}
    text, first, usage = "", 0.0, {}
    async with httpx2.AsyncClient(base_url=url, timeout=600, trust_env=False) as client:
        began = time.perf_counter()
        request = body | streamed | SAMPLING | NO_END | fields
        async with client.stream("POST", "/v1/chat/completions", json=request) as response:
            response.raise_for_status()
            async for line in response.aiter_lines():
                chunk = json.loads(line[6:]) if line.startswith("data: {") else {}
                usage = chunk.get("usage") or usage
                for choice in chunk.get("choices", ()):
                    text += choice["delta"].get("content") or ""
                    if text and not first:
                        first = time.perf_counter() - began
        return Reply(text, first, time.perf_counter() - began, usage)


def user(text: str) -> dict:
    return {"role": "user", "content": text}


def question(number: int) -> str:
    subject = SUBJECTS[number % len(SUBJECTS)]
    return f"{number}. {ASKS[number % len(ASKS)].format(subject)}"


async def throughput(url: str, numbers: list[int], **fields: object) -> float:
    began = time.perf_counter()
    asked = (ask(url, [user(question(n))], TOKENS, n, **fields) for n in numbers)
    written = sum(reply.usage["completion_tokens"] for reply in await asyncio.gather(*asked))
    return written / (time.perf_counter() - began)


async def first_tokens(url: str, number: int, **fields: object) -> tuple[float, float]:
    """For a document that no cache has, and then for the next turn."""
    prose = " ".join(topics["specialnames"].split())
    document = prose[number * DOCUMENT_CHARACTERS :][:DOCUMENT_CHARACTERS]
    messages = [user(f"{document}\n\nSum that up.")]
    cold = await ask(url, messages, 24, number, **fields)
    messages += [{"role": "assistant", "content": cold.text}, user("Say that more simply, please.")]
    return cold.first, (await ask(url, messages, 1, number, **fields)).first


def command_speed(model: str, draft: str, number: int) -> float:
    """Of `generate`, from its first token's line to its last."""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SAMPLING.items()]
    flags += ["--logit-bias=#2=-100", f"--max-tokens={TOKENS}", f"--seed={number}", "--top=5"]
    command = [GLASSCHAT, "generate", "-m", model, "--precision=q8", "--draft", draft, "--json"]
    quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        [*command, *flags, question(number)], stdout=subprocess.PIPE, **quiet
    ) as p:
        times = [time.perf_counter() for line in p.stdout if b'"type": "token"' in line]
    return (len(times) - 1) / (times[-1] - times[0])


def report(
    measure: str, results: dict[str, list[float]], target: float, *, lower_wins: bool
) -> None:
    """Against each peer, with the verdict against the best."""
    ours, *peers = results.values()
    best = (min if lower_wins else max)(peers, key=median)
    against = [ratios(peer, ours) if lower_wins else ratios(ours, peer) for peer in peers]
    met = against[peers.index(best)][0] >= target
    medians = (f"{median(values):.2f}" for values in results.values())
    row(measure, *medians, *(text for _, text in against), f"{target:g}x: {verdict(met)}")


def main() -> None:
    parser = peer_parser(__doc__.splitlines()[0])
    parser.add_argument("--ik", type=Path, help="the folder of ik_llama.cpp's programs")
    parser.add_argument("--size", default="1.7B")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--draft", action="store_true", help="one client, and every server guesses with a draft"
    )
    args = parser.parse_args()
    model = smol(args.size)
    files = Peer(args.programs, args.files)
    slots = 1 if args.draft else max(CLIENTS)
    with ExitStack() as stack:

        def start_peer(programs: Path, fork: Fork, *flags: str) -> tuple[str, dict]:
            if args.draft:
                flags += "-md", files.gguf(DRAFT, "Q8_0"), *fork.guessing_flags["draft"][0].split()
            command = programs / "llama-server", "-m", files.gguf(args.size, "Q8_0"), "--jinja"
            sizes = {"slots": slots, "context": slots * SLOT_TOKENS}
            return stack.enter_context(serving(*command, "-t", THREADS, *flags, **sizes))[0], {}

        draft = smol(DRAFT) if args.draft else "off"
        own = GLASSCHAT, "serve", "-m", model, "--precision", "q8", "--draft", draft
        url, _ = stack.enter_context(serving(*own, context=None))
        odds = {"logprobs": True, "top_logprobs": 5}  # only glasschat is asked for them
        servers = {"glasschat": (url, odds)}
        servers["llama.cpp"] = start_peer(args.programs, LLAMA_CPP)
        if args.ik:
            servers["ik"] = start_peer(args.ik, IK_LLAMA_CPP, "-rtr")
        measure(servers, args.rounds, one_client=args.draft)
        alone_beside_generate(url, odds, model, draft, args.rounds)


def measure(servers: dict[str, tuple[str, dict]], rounds: int, *, one_client: bool) -> None:
    def in_turns(task: Callable[..., Awaitable], inputs: list) -> dict[str, list]:
        results: dict[str, list] = {name: [] for name in servers}
        for each in inputs:
            for name, (url, fields) in servers.items():
                results[name].append(asyncio.run(task(url, each, **fields)))
        return results

    in_turns(throughput, [[0]])  # to warm up
    heading("measure", *servers, *(f"against {name}" for name in list(servers)[1:]), "target")
    numbers = count(1)
    for clients in CLIENTS[:1] if one_client else CLIENTS:
        groups = [[next(numbers) for _ in range(clients)] for _ in range(rounds)]
        speeds = in_turns(throughput, groups)
        report(f"tokens a second, {clients} at once", speeds, 2, lower_wins=False)
    if one_client:
        return
    pairs = in_turns(first_tokens, list(range(rounds)))
    for n, name in enumerate(("cold", "on a follow-up")):
        seconds = {server: [pair[n] for pair in found] for server, found in pairs.items()}
        report(f"seconds to the first token, {name}", seconds, 2, lower_wins=True)


def alone_beside_generate(url: str, fields: dict, model: str, draft: str, rounds: int) -> None:
    served, commanded = [], []
    for number in range(1000, 1000 + rounds):
        reply = asyncio.run(ask(url, [user(question(number))], TOKENS, number, **fields))
        served.append((TOKENS - 1) / (reply.last - reply.first))
        commanded.append(command_speed(model, draft, number))
    heading("measure", "serve", "generate", "ratio", "target")
    report(
        "tokens a second, one stream",
        {"serve": served, "generate": commanded},
        0.95,
        lower_wins=False,
    )


if __name__ == "__main__":
    main()
