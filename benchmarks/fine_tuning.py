"""Fine-tuning beside peft: tokens a second, and peak memory.

    python -m benchmarks.fine_tuning [--model 135M] [--rounds 2] [--steps 2] [--data chats text]

Each side runs in a process of its own, on the same batches of the same ids, with a LoRA of the same
rank on the same modules, and the same first weights, all at our defaults. peft runs as it usually
does on a CPU: float32, SDPA, batches padded to their longest, fused AdamW, and no gradient
checkpointing. A first step is not timed, and nor are checkups. Text needs no padding and is learned
whole, so it is the case that favours us least.
"""

import argparse
import json
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

from benchmarks.common import THREADS, heading, ratios, repository, row, run, run_measured, verdict

IGNORED = -100  # a label that transformers leaves out of the loss


def records(kind):
    from glasschat.engine.steps import Message
    from glasschat.engine.training.data import Record

    prose = " ".join(topics["specialnames"].split())
    if kind == "text":
        return [Record("text", prose[:16_000])]
    words = iter(prose.split())
    chats = []
    for _, asked, answered in zip(range(19), cycle([8, 30, 15]), cycle([15, 60, 30, 45, 20])):
        question, answer = (" ".join(next(words) for _ in range(n)) for n in (asked, answered))
        messages = [Message("user", question), Message("assistant", answer, finished=True)]
        chats.append(Record("chat", messages))
    return chats


def our_task(model, kind, steps):
    from glasschat.engine.training.fine_tuning import FineTuning
    from glasschat.engine.training.recipe import AdapterRecipe
    from glasschat.engine.training.trainer import prepare_device

    recipe = AdapterRecipe(steps=steps + 2)  # so that no checkup falls among the timed steps
    return FineTuning(records(kind), model, recipe, prepare_device("cpu", THREADS), lambda _: None)


def prepare(model, kind, steps, folder):
    """Writes the untrained adapter and the batches, for peft."""
    task = our_task(model, kind, steps)
    for name, content in task.files().items():
        (folder / name).write_bytes(content)
    batches = [
        [(e.ids.tolist(), e.learned.tolist()) for e in task.dataset.batch(step, task.batch)]
        for step in range(steps + 1)
    ]
    (folder / "batches.json").write_text(json.dumps(batches))


def our_losses(model, kind, steps, folder):
    from threading import Event

    from glasschat.engine.training.trainer import Trainer

    trainer = Trainer(our_task(model, kind, steps), folder / "unsaved")
    return (update.loss for update in trainer.run(Event()))


def peft_losses(model, kind, steps, folder):
    import torch
    from peft import PeftModel
    from torch.nn.utils.rnn import pad_sequence
    from transformers import AutoModelForCausalLM

    def padded(rows, filler):
        return pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=filler)

    torch.set_num_threads(THREADS)
    base = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    adapted = PeftModel.from_pretrained(base, folder, is_trainable=True).train()
    weights = [weight for weight in adapted.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, lr=1e-4, weight_decay=0, fused=True)
    for batch in json.loads((folder / "batches.json").read_text()):
        ids = padded([ids for ids, _ in batch], 0)
        labels = ids.where(padded([learned for _, learned in batch], False), IGNORED)
        mask = padded([[1] * len(ids) for ids, _ in batch], 0)
        loss = adapted(input_ids=ids, attention_mask=mask, labels=labels, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimiser.step()
        optimiser.zero_grad()
        yield loss.item()


SIDES = {"glasschat": our_losses, "peft": peft_losses}


def time_steps(side, model, kind, steps, folder):
    losses = SIDES[side](model, kind, steps, folder)
    first_loss = next(losses)
    started = time.perf_counter()
    for _ in range(steps):
        next(losses)
    print(json.dumps({"seconds": time.perf_counter() - started, "first_loss": first_loss}))


def compare(arguments, kind, folder):
    command = [sys.executable, "-m", "benchmarks.fine_tuning", "--model", arguments.model]
    command += ["--steps", arguments.steps, "--data", kind, "--folder", folder, "--role"]
    prepare(repository(arguments.model), kind, arguments.steps, folder)
    timed = json.loads((folder / "batches.json").read_text())[1:]
    tokens = sum(len(ids) for batch in timed for ids, _ in batch)
    speeds = {side: [] for side in SIDES}
    memory = {side: [] for side in SIDES}
    first_losses = []
    for _ in range(arguments.rounds):
        for side in SIDES:
            _, megabytes, output = run_measured(*command, side)
            result = json.loads(output or run(*command, side))  # again, to show why it failed
            speeds[side].append(tokens / result["seconds"])
            memory[side].append(megabytes)
            first_losses.append(result["first_loss"])
    if max(first_losses) - min(first_losses) > 1e-3:
        sys.exit(f"The two sides do not compute the same loss: {first_losses}")
    for measure, figures, sign in (("tokens a second", speeds, 1), ("peak MB", memory, -1)):
        ratio, spread = ratios(*figures.values())
        medians = (f"{median(each):,.0f}" for each in figures.values())
        row(kind, measure, *medians, spread, verdict(sign * (ratio - 1) >= 0))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="135M", help="a size of SmolLM2, or granite-350m")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=2, choices=range(1, 19), metavar="1-18")
    parser.add_argument("--data", nargs="+", default=["chats", "text"], choices=["chats", "text"])
    parser.add_argument("--role", choices=SIDES, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.role:
        job = repository(arguments.model), arguments.data[0], arguments.steps, arguments.folder
        time_steps(arguments.role, *job)
    else:
        heading("data", "measure", "glasschat", "peft", "ratio", "at least level")
        for kind in arguments.data:
            with tempfile.TemporaryDirectory() as folder:
                compare(arguments, kind, Path(folder))


if __name__ == "__main__":
    main()
