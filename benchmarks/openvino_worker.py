"""Runs OpenVINO GenAI in its own environment: a line of JSON in, and a line of JSON out."""

import json
import random
import sys

import numpy as np
import openvino
import openvino_genai as genai

TOKEN_IDS = range(1000, 40_000)


def speeds(pipeline, prompt: int, new: int, sequences: int) -> list[float]:
    inputs = openvino.Tensor(np.array([random.choices(TOKEN_IDS, k=prompt)]))
    if sequences > 1:  # which it takes only as text; here a digit is a token
        inputs = ["".join(random.choices("0123456789", k=prompt)) for _ in range(sequences)]
    settings = {"max_new_tokens": new + 1, "ignore_eos": True, "do_sample": False}
    metrics = pipeline.generate(inputs, apply_chat_template=False, **settings).perf_metrics
    first = metrics.get_ttft().mean / 1000
    rest = metrics.get_generate_duration().mean / 1000 - first
    return [sequences * prompt / first, sequences * new / rest]


def reply(pipeline, prompt: str, max_tokens: int, seed: int, **settings) -> list[float]:
    settings |= {"max_new_tokens": max_tokens, "rng_seed": seed, "do_sample": True}
    metrics = pipeline.generate([prompt], **settings).perf_metrics
    tokens = metrics.get_num_generated_tokens()
    seconds = (metrics.get_generate_duration().mean - metrics.get_ttft().mean) / 1000
    return [tokens - 1, seconds, tokens - len(metrics.raw_metrics.m_batch_sizes)]


def main() -> None:
    folder, options = sys.argv[1], json.loads(sys.argv[2])
    if draft := options.pop("draft_model", None):
        options["draft_model"] = genai.draft_model(draft, "CPU")
    pipeline = genai.LLMPipeline(folder, "CPU", **options)
    if not options.keys() & {"draft_model", "prompt_lookup"}:  # which refuse a plain request
        speeds(pipeline, 16, 2, 1)
    for line in sys.stdin:
        job, arguments = json.loads(line)
        print(
            json.dumps({"speeds": speeds, "reply": reply}[job](pipeline, **arguments)), flush=True
        )


if __name__ == "__main__":
    main()
