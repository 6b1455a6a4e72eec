"""The compiled code: every instruction set, its promise of identical bits, and its caches."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glasschat.engine import UsageError, load
from glasschat.engine.backends.cpu.jit import compiler
from glasschat.engine.backends.cpu.jit.isa import ISAS, runnable_isas
from glasschat.engine.backends.cpu.kernels import attention, recurrent, routing, rows, scheduler
from glasschat.engine.backends.cpu.kernels.formats import FloatFormat, IntegerFormat
from glasschat.engine.backends.cpu.kernels.linear import ExpertLinear, Layout, Linear
from glasschat.engine.backends.cpu.kernels.quantise import Quantise
from glasschat.engine.backends.cpu.quantise.loading import converted_path
from glasschat.engine.backends.cpu.runtime.memory import address
from glasschat.weights.layers import DeltaNet
from tests.support import tiny

IDS = tiny.random_ids(700)
DOT_INSTRUCTIONS = {
    "avx512-vnni": "vpdpbusd",
    "avx-vnni": "{vex}\tvpdpbusd",
    "avx2": "vpmaddubsw",
    "arm-dot": "sdot",
}


@pytest.mark.parametrize("isa", [isa.name for isa in runnable_isas()])
def test_each_instruction_set_matches_the_reference(isa, tmp_path, monkeypatch):
    import torch

    monkeypatch.setenv("GLASSCHAT_ISA", isa)
    for dtype in (torch.float16, torch.bfloat16):
        folder = tiny.write(tmp_path / str(dtype), "gemma2", dtype)
        expected = tiny.reference_logprobs(tiny.reference(folder), IDS[:215])
        np.testing.assert_allclose(
            tiny.log_softmax(tiny.all_logits(load(folder, backend="cpu"), IDS[:215])),
            expected,
            atol=5e-4,
        )
    for precision, limit in (("q8", 0.01), ("q4", 0.2)):
        logits = tiny.all_logits(model := load(folder, precision=precision), IDS[:215])
        assert tiny.divergence(expected, tiny.log_softmax(logits)) < limit
        assert all(
            np.array_equal(model.cache.logits(IDS[:n]), logits[n - 1]) for n in (1, 3, 10, 11, 130)
        )


@pytest.mark.parametrize("bits", [7, 8])
@pytest.mark.parametrize("isa", runnable_isas(), ids=lambda isa: isa.name)
def test_the_largest_codes_and_inputs_do_not_overflow(isa, bits):
    layout, top = Layout(IntegerFormat(bits), 64), (1 << bits) - 1
    codes = np.repeat(np.array([top, 0], np.uint8), 32 * 64).reshape(64, 64)
    strips = np.hstack([layout.format.pack(codes), np.ones((4, 16), np.float32).view(np.uint8)])
    spike, ones, rounded, result = np.zeros((4, 64), np.float32)
    ones[:] = 1

    def run(kernel, **named):
        operands = [named.get(name, 0) for name in kernel.operands]
        table = np.array([(o if isinstance(o, int) else address(o), 0) for o in operands])
        compiler.Entry(compiler.link([kernel], isa)[kernel])(0, address(table), 0, 1)

    for sign in (1, -1):
        spike[0] = sign  # which the rotation spreads, at full size, over every column
        run(Quantise(layout), result=rounded, x=spike, multipliers=ones)
        run(Linear(layout, biased=False), result=result, x=rounded, strips=strips, stream_strips=1)
        np.testing.assert_allclose(result, sign * (2.0 * codes - top).sum(1), rtol=0.01)


@pytest.mark.parametrize("isa", ISAS, ids=lambda isa: isa.name)
def test_every_instruction_set_compiles_for_its_target(isa):
    triple, heads = (
        f"{isa.architecture}-unknown-linux-gnu",
        attention.Heads(4, 2, 24, "F16" if isa.has_half_and_fma else "F32"),
    )
    layouts = [Layout(IntegerFormat(8), 72, 16), Layout(IntegerFormat(4), 64, 16)]
    kernels = [
        *(
            Linear(layout, biased=True)
            for layout in (
                *layouts,
                Layout(FloatFormat("BF16"), 72),
                Layout(FloatFormat("F16"), 72),
            )
        ),
        *map(Quantise, layouts),
        attention.Store(heads),
        attention.Attend(heads, 0.2, 16, 30.0, probed=True),
        attention.Merge(heads, has_sinks=True),
        ExpertLinear(layouts[0], biased=True, height=72, choices_per_input=2),
        routing.Route(20, 2, normalised=True),
        routing.SortByExpert(20, 2),
        recurrent.Convolve(72, 4),
        recurrent.DeltaRule(DeltaNet(2, 4, 16, 32, 4)),
        rows.Norm(72, 72, True, 1e-5),
        rows.Activate(72, "gelu"),
        rows.Rotate(48, 24, 6),
        scheduler.RunPass(),
        scheduler.JoinPasses(),
    ]
    machine = compiler.target_machine(isa, triple)
    listings = [machine.emit_assembly(compiler.lower(kernel, isa, machine)) for kernel in kernels]
    assert DOT_INSTRUCTIONS.get(isa.name, "mul") in listings[0]
    assert not any(
        helper in listing for listing in listings for helper in ("__extendhf", "__truncsf", "fmaf")
    )


@pytest.fixture(scope="module", params=["exact", "q8", "q4"])
def threaded_models(request, checkpoints):
    models = [
        load(checkpoints("qwen2"), backend="cpu", precision=request.param, threads=n)
        for n in (1, 2, 5)
    ]
    return models, tiny.all_logits(models[0], IDS)


@given(
    moves=st.lists(st.tuples(st.integers(1, 690), st.integers(0, 9)), max_size=5),
    model_number=st.integers(0, 2),
)
def test_logits_are_the_same_bits_however_they_were_reached(threaded_models, moves, model_number):
    models, expected = threaded_models
    cache = models[model_number].new_cache()
    for length, guesses in moves:
        cache.logits([*IDS[:length], 5, 6])  # leaves stale keys behind
        cache.crop(length - 1)
        assert np.array_equal(
            cache.logits(IDS[:length], guesses=IDS[length : length + guesses]), expected[length - 1]
        )
        assert np.array_equal(cache.recall(IDS[: length + guesses]), expected[length + guesses - 1])


def test_a_second_process_compiles_nothing_and_imports_no_torch(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSCHAT_HOME", str(tmp_path))
    script = (
        "import sys; from glasschat.engine import load; tasks = set();"
        f"model = load({str(folder)!r}, precision='q8', report=lambda p: "
        "tasks.add(p.task.split()[0]));"
        "print(sorted(tasks), 'torch' in sys.modules, model.generate('a', "
        "seed=1).advance().logprob)"
    )

    def start():
        return subprocess.check_output([sys.executable, "-c", script], text=True).rsplit(maxsplit=1)

    first, second = start(), start()
    assert first[0] == "['Compiling', 'Converting', 'Loading'] True"
    assert second == ["['Loading'] False", first[1]]
    for file in (path for path in (tmp_path / "cache").rglob("*") if path.is_file()):
        damaged = bytearray(file.read_bytes())
        damaged[len(damaged) // 2] ^= 1
        file.write_bytes(damaged)
    assert start() == first


def test_a_changed_checkpoint_is_converted_again(own_folder):
    before = load(own_folder, precision="q8")
    old_copy = converted_path(before.checkpoint, "q8")
    tiny.write(own_folder, "llama3")
    after = load(own_folder, precision="q8")
    assert not old_copy.exists()
    assert converted_path(after.checkpoint, "q8").exists()


def test_an_instruction_set_that_the_cpu_lacks_is_refused(folder, monkeypatch):
    monkeypatch.setenv(
        "GLASSCHAT_ISA", next(isa.name for isa in ISAS if isa not in runnable_isas())
    )
    with pytest.raises(UsageError, match="on this CPU use one of"):
        load(folder, backend="cpu")
