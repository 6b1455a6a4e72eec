"""Flan-T5 and BERT beside `transformers`, both in float32. Each round is a new process."""

import json
import sys
import time
from pydoc_data.topics import topics
from statistics import median

lazy import torch
lazy import transformers

from benchmarks.common import THREADS, heading, ratios, row, run, verdict
lazy from glasschat.engine import load, load_encoder

ROUNDS = 5
NEW_TOKENS = 64
PROSE = topics["types"].split()
TASK = "translate English to German: " + " ".join(PROSE[:24])
LONG = " ".join(PROSE[:260])
SHORT_MASKED = "The capital of France is [MASK]."
FLAN = "google/flan-t5-small"
BERT = "google-bert/bert-base-uncased"
TARGETS = {"Flan-T5, a token": 3, "fill, short": 1.5}


def milliseconds(work, repeats):
    """`work` is told which repeat it is, so that no cache has the answer."""
    times = []
    for number in range(repeats + 1):
        started = time.perf_counter()
        work(number)
        times.append(1000 * (time.perf_counter() - started))
    return median(times[1:])


def measure(write, fill):
    first = milliseconds(lambda n: write(f"{TASK} {n}", 1), 5)
    whole = milliseconds(lambda n: write(f"{TASK} {n}", 1 + NEW_TOKENS), 3)
    return {
        "Flan-T5, a token": (whole - first) / NEW_TOKENS,
        "Flan-T5, first token": first,
        "Flan-T5, first token, long": milliseconds(lambda n: write(f"{LONG} {n}", 1), 3),
        "fill, short": milliseconds(lambda _: fill(SHORT_MASKED), 15),
        "fill, long": milliseconds(lambda _: fill(f"{LONG} [MASK]"), 3),
    }


def ours():
    flan = load(FLAN, draft="off")  # guessing would gain from a reply that may not end

    def write(text, count):
        assert len(list(flan.generate(text, max_tokens=count, ban=["#1"], top=10))) == count

    return measure(write, load_encoder(BERT).fill)


def theirs():
    torch.set_num_threads(THREADS)
    flan = transformers.AutoModelForSeq2SeqLM.from_pretrained(FLAN)
    bert = transformers.AutoModelForMaskedLM.from_pretrained(BERT)
    tokenizers = {name: transformers.AutoTokenizer.from_pretrained(name) for name in (FLAN, BERT)}

    def write(text, count):
        inputs = tokenizers[FLAN](text, return_tensors="pt")
        flan.generate(**inputs, min_new_tokens=count, max_new_tokens=count)

    def fill(text):
        inputs = tokenizers[BERT](text, return_tensors="pt")
        masks = inputs.input_ids == tokenizers[BERT].mask_token_id
        bert(**inputs).logits[masks].log_softmax(-1).topk(10)

    with torch.inference_mode():
        return measure(write, fill)


SIDES = {"ours": ours, "theirs": theirs}


def main():
    rounds = {side: [] for side in SIDES}
    for _ in range(ROUNDS):
        for side, results in rounds.items():
            results.append(json.loads(run(sys.executable, "-m", "benchmarks.encoders", side)))
    heading("ms", "glasschat", "transformers", "speed", "target")
    for name in rounds["ours"][0]:
        own, other = ([result[name] for result in results] for results in rounds.values())
        ratio, shown = ratios(other, own)
        target = f"{TARGETS[name]:g}x: {verdict(ratio >= TARGETS[name])}" if name in TARGETS else ""
        row(name, f"{median(own):,.1f}", f"{median(other):,.1f}", shown, target)


if __name__ == "__main__":
    if side := sys.argv[1:]:
        print(json.dumps(SIDES[side[0]]()))
    else:
        main()
