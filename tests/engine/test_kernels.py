"""The compiled code: every instruction set, its promise of identical bits, and its caches."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glasschat.engine import UsageError, load
from glasschat.engine.backends.cpu.jit.isa import ISAS, runnable_isas
from glasschat.engine.backends.cpu.quantise.loading import converted_path
from tests.support import tiny

IDS = tiny.random_ids(700)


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


BRANCHES = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=3).map(tuple), max_size=4)


@given(
    length=st.sampled_from([1, 2, 125, 126, 127, 128, 129, 510, 600]),
    unread=st.integers(1, 3),
    ends=BRANCHES,
    model_number=st.integers(0, 2),
)
def test_every_guess_in_a_tree_gets_the_bits_that_it_would_alone(
    threaded_models, length, unread, ends, model_number
):
    models, _ = threaded_models
    check_tree(models[model_number], IDS[:length], unread, ends)


@pytest.mark.parametrize("variant", ["gpt2", "gemma2", "gemma4", "gpt-oss", "granite-moe"])
def test_trees_hold_for_learned_positions_windows_shared_caches_and_experts(checkpoints, variant):
    model = load(checkpoints(variant), backend="cpu")
    check_tree(model, IDS[:126], 2, [(1, 2, 1), (0, 1, 2), (1, 0), (1, 2, 2), (2,)])


def check_tree(model, ids, unread, ends):
    tree = list(dict.fromkeys(end[:n] for end in ends for n in range(1, len(end) + 1)))
    cache, alone = model.new_cache(), model.cache
    if len(ids) > unread:
        cache.logits(ids[:-unread])
    cache.logits_with_tree(ids, tree)
    for path in ((), *tree):
        assert np.array_equal(cache.recall([*ids, *path]), alone.logits([*ids, *path]))
    # The likeliest stays in the cache, and no branch goes on from another's keys.
    for number, end in enumerate(ends):
        before = cache.computed
        assert np.array_equal(cache.logits([*ids, *end, 5]), alone.logits([*ids, *end, 5]))
        assert number or cache.computed == before + 1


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
