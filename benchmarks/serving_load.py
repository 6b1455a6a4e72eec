"""Mixed requests from many clients, some malformed or abandoned, against `glasschat serve`.

Every reply is compared with what the Python API gives alone for the same prompt and seed.
"""

import argparse
import asyncio
import json
import random
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import httpx2
import psutil

from benchmarks.common import GLASSCHAT, heading, row, smol, verdict
from benchmarks.peer import serving
from benchmarks.serving import question, user
from glasschat.engine import load

CHAT = "/v1/chat/completions"
MALFORMED = (b"{", b"[" * 5000, b'{"messages": 1}', b'{"messages": [{}]}', b'{"n": 999}', b"\xff")
MEMORY_READINGS = 10


class Case(NamedTuple):
    prompt: str | list[dict]
    fields: dict
    samples: int
    stream: bool


def random_case(chance: random.Random) -> Case:
    text = question(chance.randrange(400)) + " Be kind." * chance.choice([0, 0, 0, 10])
    fields = {"seed": chance.randrange(10**6), "max_tokens": chance.choice([1, 8, 24])}
    fields |= chance.choice([{}, {}, {"stop": ["."]}, {"regex": "[a-z ]+"}, {"temperature": 1.4}])
    prompt = chance.choice([text, [user(text)]])
    return Case(prompt, fields, chance.choice([1, 1, 1, 3]), chance.random() < 0.5)


async def send(client: httpx2.AsyncClient, case: Case) -> tuple[int, list[str]]:
    """The status, and each choice's text."""
    raw = isinstance(case.prompt, str)
    body = {"prompt": case.prompt, "logprobs": 2} if raw else {"messages": case.prompt}
    body |= case.fields | {"n": case.samples, "stream": case.stream}
    response = await client.post("/v1/completions" if raw else CHAT, json=body)
    lines = response.text.replace("data: {", "{").splitlines()
    texts = [""] * case.samples
    for chunk in (json.loads(line) for line in lines if line.startswith("{")):
        if "error" in chunk:
            return 500 if response.is_success else response.status_code, []
        for choice in chunk["choices"]:
            said = choice.get("delta", choice.get("message", {}))
            texts[choice["index"]] += choice["text"] if raw else said.get("content", "")
    return response.status_code, texts


async def crowd(url: str, process: psutil.Process, requests: int, clients: int):
    outcomes: Counter[str] = Counter()
    answered: list[tuple[Case, list[str]]] = []
    memory: list[int] = []
    numbers = iter(range(1, requests + 1))

    async def keep_asking() -> None:
        async with httpx2.AsyncClient(base_url=url, timeout=600, trust_env=False) as client:
            for number in numbers:
                chance = random.Random(number)
                case = random_case(chance)
                if number % (requests // MEMORY_READINGS) == 0:
                    memory.append(process.memory_info().rss >> 20)
                if number % 20 == 0:
                    response = await client.post(CHAT, content=chance.choice(MALFORMED))
                    outcomes[f"malformed: {response.status_code}"] += 1
                elif number % 20 == 10:
                    endless = case.fields | {"max_tokens": 4000, "stop": [], "ban": ["#2"]}
                    with suppress(TimeoutError):
                        async with asyncio.timeout(chance.uniform(0, 3)):
                            await send(client, case._replace(fields=endless))
                    outcomes["abandoned"] += 1
                else:
                    status, texts = await send(client, case)
                    outcomes[f"sound: {status}"] += 1
                    answered.append((case, texts))

    await asyncio.gather(*(keep_asking() for _ in range(clients)))
    return outcomes, answered, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", default="135M")
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=32)
    args = parser.parse_args()
    command = GLASSCHAT, "serve", "-m", smol(args.size), "--precision", "q8"
    with serving(*command, context=None) as (url, server):
        began = time.perf_counter()
        work = crowd(url, psutil.Process(server.pid), args.requests, args.clients)
        outcomes, answered, memory = asyncio.run(work)
        seconds = time.perf_counter() - began
    model = load(smol(args.size), precision="q8", special=True)

    def alone(case: Case, sample: int) -> str:
        settings = case.fields | {"seed": case.fields["seed"] + sample, "top": 0}
        return "".join(step.text for step in model.generate(case.prompt, **settings))

    wrong = sum(texts != [alone(case, n) for n in range(case.samples)] for case, texts in answered)
    heading("measure", "result")
    row("seconds", f"{seconds:.0f}")
    for outcome, times in sorted(outcomes.items()):
        row(outcome, times)
    row("requests whose replies differ from a lone run", f"{wrong}: {verdict(not wrong)}")
    row("MB resident, after each tenth", " ".join(map(str, memory)))


if __name__ == "__main__":
    main()
