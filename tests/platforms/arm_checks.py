"""Whole models on an emulated Arm CPU, against what `arm_records.py` wrote. `.ci/arm` runs this."""

import os
import subprocess
import sys

import numpy as np
import pytest

from glasschat.engine import load
from glasschat.engine.backends.cpu.jit.isa import choose_isa
from tests.platforms import arm_records as records
from tests.platforms.arm_records import IDS, RECORDS, ROUNDED, all_logits

RECORDED_HOME = os.environ["GLASSCHAT_HOME"]


@pytest.fixture(autouse=True)
def converted_weights(home, monkeypatch):
    monkeypatch.setenv("GLASSCHAT_HOME", RECORDED_HOME)


def log_softmax(logits, size):
    logits = logits[:, :size].astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def divergence(expected, actual):
    return (np.exp(expected) * (expected - actual)).sum(1).mean()


def test_the_cpu_is_recognised():
    assert choose_isa().name == os.environ["EXPECTED_ISA"]


@pytest.mark.parametrize("variant", records.EXACT)
def test_exact_weights_match_transformers(variant):
    expected = np.load(RECORDS / f"{variant}.npy")
    logits = all_logits(load(RECORDS / variant, backend="cpu", precision="exact"))
    error = abs(log_softmax(logits, expected.shape[1]) - expected).max()
    print(f"{variant}: log-probabilities within {error:.1e} of transformers")
    assert error < 5e-4


def test_rounded_weights_lose_as_little_as_on_the_host():
    expected = np.load(RECORDS / f"{ROUNDED}.npy")
    here = all_logits(load(RECORDS / ROUNDED, precision="q4"))
    host = np.load(RECORDS / "rounded.npy")
    loss, hosts_loss = (
        divergence(expected, log_softmax(logits, expected.shape[1])) for logits in (here, host)
    )
    print(f"{ROUNDED} at q4: divergence {loss:.5f}, and {hosts_loss:.5f} on the host")
    assert loss < 1.1 * hosts_loss


@pytest.mark.parametrize(("variant", "precision"), [("gpt-oss", "exact"), (ROUNDED, "q4")])
def test_logits_are_the_same_bits_whatever_the_threads_and_the_pass(variant, precision):
    expected = all_logits(load(RECORDS / variant, precision=precision, threads=1))
    cache = load(RECORDS / variant, precision=precision, threads=3).new_cache()
    for length in (1, 3, 10, 11, 130):
        assert np.array_equal(cache.logits(IDS[:length]), expected[length - 1])


@pytest.mark.parametrize(("precision", "tolerance"), [("exact", 1e-3), ("q8", 0.1)])
def test_a_real_model_replies_as_on_the_host(precision, tolerance):
    host = np.load(RECORDS / f"reply-{precision}.npz")
    ids, logprobs, text = records.real_reply(precision)
    assert ids == host["ids"].tolist()
    error = abs(logprobs - host["logprobs"]).max()
    print(f"{precision}: {text!r}, with log-probabilities within {error:.1e} of the host's")
    assert "Paris" in text
    assert error < tolerance


def test_the_command_replies():
    program = "from glasschat.tui.commands.main import main; main()"
    options = ["--model", records.REAL_MODEL, "--system", records.SYSTEM, "--temperature", "0"]
    options += ["--max-tokens", "8"]
    command = [sys.executable, "-c", program, "generate", records.QUESTION, *options]
    assert "Paris" in subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True)
