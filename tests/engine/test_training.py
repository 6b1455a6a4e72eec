"""`glasschat train`, for a new model."""

import shutil
from pathlib import Path
from threading import Event

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

from glasschat.engine import load
from glasschat.engine.training import memory
from glasschat.engine.training.pretraining import Pretraining
from glasschat.engine.training.recipe import Recipe
from glasschat.engine.training.trainer import Trainer
from glasschat.weights.common.progress import ignore_progress
from tests.support import tiny

SAMPLES = Path(__file__).parents[1] / "tui" / "samples"
SMALL = {"vocab_size": 300, "width": 32, "layers": 2, "context": 32, "batch": 8}
FLAGS = [part for name, value in SMALL.items() for part in (f"--{name.replace('_', '-')}", value)]
FLAGS += ["--threads", 1]  # more would wait for each other on a busy machine


def test_it_learns_and_both_glasschat_and_transformers_open_the_result(cli, tmp_path):
    out = tmp_path / "mine"
    checkups = cli(
        "train", "-", "-o", out, "--steps", 200, "--json", *FLAGS, stdin=tiny.PROSE.encode()
    ).lines
    assert checkups[-1]["held_out_loss"] < checkups[0]["held_out_loss"] < np.log(300)
    model, ids = load(out), AutoTokenizer.from_pretrained(out).encode("A block is")
    assert model.document("A block is") == ids
    expected = tiny.reference_logprobs(tiny.reference(out), ids)
    np.testing.assert_allclose(tiny.log_softmax(tiny.all_logits(model, ids)), expected, atol=1e-3)
    weights = (out / "model.safetensors").read_bytes()
    (out / "model.safetensors").unlink()
    cli("train", "-", "-o", out, "--steps", 200, *FLAGS, stdin=tiny.PROSE.encode())
    assert (out / "model.safetensors").read_bytes() == weights
    assert "another text" in cli("train", "-", "-o", out, *FLAGS, stdin=tiny.PROSE[9:].encode()).err


def small_trainer(folder):
    task = Pretraining(tiny.PROSE, Recipe(steps=30, **SMALL), torch.device("cpu"), ignore_progress)
    return Trainer(task, folder)


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path):
    def train(name, stop_after=None):
        interrupted = Event()
        checkups = []
        for update in small_trainer(tmp_path / name).run(interrupted):
            if update.step == stop_after:
                interrupted.set()
            if update.checkup:
                checkups.append(update.step)
        return checkups, (tmp_path / name / "model.safetensors").read_bytes()

    assert train("cut", stop_after=12)[0] == [13]
    assert train("cut") == train("whole")


def test_a_state_of_the_first_format_resumes_as_it_did_then(cli, tmp_path):
    (out := tmp_path / "old").mkdir()
    shutil.copy(SAMPLES / "training-state-1.safetensors", out / "training_state.safetensors")
    text = "the cat sat on a mat, and the dog ran over the table. " * 20
    flags = "--steps 60 --vocab-size 260 --width 32 --layers 1 --context 8 --batch 4 --json"
    result = cli("train", "-", "-o", out, *flags.split(), "--threads", 1, stdin=text.encode())
    assert "from step 5 to 60" in result.err
    (checkup,) = result.lines
    assert checkup["step"] == 60
    assert checkup["training_loss"] == pytest.approx(4.49884, abs=1e-3)
    assert checkup["held_out_loss"] == pytest.approx(3.67763, abs=1e-3)
    assert checkup["sample"].startswith("on a ")


def test_each_layers_gradient_is_reported_before_it_is_clipped(tmp_path):
    task = small_trainer(tmp_path).task
    task.backward(0)
    layers = [[w.grad.flatten() for n, w in task.weights.items() if n[0] == k] for k in "01"]
    update = next(small_trainer(tmp_path).run(Event()))
    assert update.gradient_norms == pytest.approx(
        [torch.cat(g).norm().item() for g in layers], rel=1e-4
    )


def test_a_pipe_gets_plain_lines_of_all_that_the_screen_shows(cli, tmp_path):
    result = cli(
        "train", "-", "-o", tmp_path / "m", "--steps", 3, *FLAGS, stdin=tiny.PROSE.encode()
    )
    for words in ("step     3  training loss", "held-out", "gradient by layer", "odds “", "after"):
        assert words in result.out
    assert "\x1b" not in result.out


def test_a_damaged_state_and_too_little_memory_are_explained(cli, tmp_path, monkeypatch):
    (out := tmp_path / "mine").mkdir()
    (out / "training_state.safetensors").write_bytes(b"not a state")
    assert "is damaged" in cli("train", "-", "-o", out, *FLAGS, stdin=tiny.PROSE.encode()).err
    monkeypatch.setattr(memory, "free_memory", lambda: 10**6)
    assert "lower --batch" in cli("train", "-", "-o", out, *FLAGS, stdin=tiny.PROSE.encode()).err


def test_it_overwrites_nothing_and_needs_enough_text(cli, own_folder, tmp_path):
    assert "holds other files" in cli("train", "-", "-o", own_folder, stdin=tiny.PROSE.encode()).err
    assert "training needs" in cli("train", "-", "-o", tmp_path / "new", stdin=b"too short").err
