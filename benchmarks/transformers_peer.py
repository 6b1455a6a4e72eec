"""glasschat at `exact` beside `transformers` in float32."""

import sys

from benchmarks import common
from benchmarks.common import (
    GLASSCHAT,
    THREADS,
    bench,
    heading,
    interleaved,
    row,
    run,
    run_measured,
    smol,
    verdict,
)
from glasschat.weights.checkpoint import open_checkpoint

LOAD = f"""
import sys, time, torch, transformers
torch.set_num_threads({THREADS})
torch.set_grad_enabled(False)
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
"""
FIRST_TOKEN = """
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
chat = [{"role": "user", "content": "Hello"}]
prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
print("token", model.generate(**prompt, max_new_tokens=1)[0, -1], flush=True)
"""
SPEEDS = """
ids = torch.randint(100, 40_000, (1, 512))
model(ids[:, :8])
started = time.perf_counter()
model(ids, logits_to_keep=1)
read = time.perf_counter()
model.generate(ids[:, :1], min_new_tokens=64, max_new_tokens=64)
print(512 / (read - started), 64 / (time.perf_counter() - read))
"""


def _folder(model: str) -> object:
    """Given a folder, `transformers` spends no time on the network."""
    return open_checkpoint(model).files[0].parent


def first_token(model: str) -> float:
    return run_measured(sys.executable, "-c", LOAD + FIRST_TOKEN, _folder(model), until="token")[0]


def compare(size: str, decode_target: float) -> None:
    model = smol(size)
    rounds = [
        (
            *bench(model, "exact", 512, 64),
            *map(float, run(sys.executable, "-c", LOAD + SPEEDS, _folder(model)).split()),
        )
        for _ in range(3)
    ]
    ours_read, ours_write, read, write = (sorted(column)[1] for column in zip(*rounds, strict=True))
    for name, ours, theirs, target in (
        ("decode", ours_write, write, decode_target),
        ("prefill 512", ours_read, read, 1),
    ):
        row(
            name,
            size,
            f"{ours:,.1f}",
            f"{theirs:,.1f}",
            f"{ours / theirs:.2f}x",
            f"{target}x: {verdict(ours >= target * theirs)}",
        )
    ours, theirs = interleaved(3, lambda: common.first_token(model), lambda: first_token(model))
    row(
        "warm start, seconds",
        size,
        f"{ours:.2f}",
        f"{theirs:.2f}",
        f"{ours / theirs:.2f}x",
        f"0.5x: {verdict(ours <= theirs / 2)}",
    )
    peak = run_measured(
        GLASSCHAT,
        "generate",
        "-m",
        model,
        "--raw",
        "--max-tokens",
        128,
        "--ban",
        "<|im_end|>",
        "1" * 512,
    )[1]
    limit = 1.3 * open_checkpoint(model).size / 1e6 + 400
    row(
        "peak MB at 640 tokens",
        size,
        f"{peak:,.0f}",
        "",
        "",
        f"{limit:,.0f}: {verdict(peak <= limit)}",
    )


if __name__ == "__main__":
    heading("measure", "model", "glasschat", "transformers", "result", "target")
    compare("135M", 4)
    compare("360M", 3)
