"""Edited models, control vectors, and many samples."""

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.gguf_writer import Kind, write_gguf
from glasschat.engine import ControlVector, GlasschatError, ModelEdits, UsageError, load
from glasschat.engine.generation.tally import distinct_answers, fork_tree
from tests.support import llama_cpp, tiny
from tests.support.hooks import Hooked

SHORT = {"max_tokens": 12, "ban": "<|im_end|>"}


def write_vector(path, tensors):
    """As llama.cpp's own generator does."""
    writer = gguf.GGUFWriter(path, "controlvector")
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("maker", ["ours", "another"])
def test_a_control_vector_gives_the_logits_of_llama_cpp(llama_tool, tmp_path, maker, cli):
    source = tiny.write(tmp_path / "source", hidden_size=96)
    file = write_gguf(source, tmp_path / "model.gguf", Kind.F32)
    vector = tmp_path / "vector.gguf"
    if maker == "ours":
        cli("steer", "--toward", "the cat", "--away", "a dog", "-o", vector, "-m", file, "--json")
    else:
        rows = np.random.default_rng(0).normal(size=(4, 96)).astype(np.float32)
        write_vector(vector, {f"direction.{n}": rows[n] for n in (1, 3)})
    flags = "--control-vector-scaled", f"{vector}:0.8"
    ids, expected = llama_cpp.logprobs(llama_tool, file, llama_cpp.TEXT, *flags)
    assert abs(expected - llama_cpp.our_logprobs(file, ids)).max() > 0.3
    for backend in ("cpu", "torch"):
        steered = load(file, backend=backend).edited(steer=vector, steer_strength=0.8)
        actual = tiny.log_softmax(tiny.all_logits(steered, ids))
        np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_a_vector_is_the_difference_of_mean_streams_shared_over_its_layers(model, folder):
    theirs = Hooked(folder)

    def mean_stream(text):
        theirs.logits(model.tokenizer.encode("\n") + model.document(text))
        return theirs.seen["2.residual"][1:].mean(0).numpy()

    vector = model.edited(off="0.mlp").steering_vector(["the cat", "a mat"], "dog")
    expected = (mean_stream("the cat") + mean_stream("a mat")) / 2 - mean_stream("dog")
    assert list(vector.directions) == [1, 2]
    np.testing.assert_allclose(vector.directions[2], expected / 2, atol=1e-4)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"direction.1": np.ones(64, np.float32)}, "is 64 wide, and this model's stream is 72"),
        ({"direction.5": np.ones(72, np.float32)}, "layers run from 0 to 3"),
        ({"direction.0": np.ones(72, np.float32)}, "is no control vector"),
        ({"direction.1": np.ones(72, np.float16)}, "is no control vector"),
        ({"direction.1": np.full(72, np.nan, np.float32)}, "NaN"),
        ({}, "holds no direction"),
    ],
)
def test_a_vector_that_does_not_fit_is_refused(model, tmp_path, tensors, message):
    with pytest.raises(GlasschatError, match=message):
        model.edited(steer=write_vector(tmp_path / "v.gguf", tensors))


def test_a_file_that_has_changed_is_not_taken_for_the_one_that_was_chosen(model, tmp_path):
    path = tmp_path / "v.gguf"
    ControlVector({1: np.ones(72)}).save(path)
    chosen = model.edited(steer=path).info.edits
    ControlVector({1: -np.ones(72)}).save(path, overwrite=True)
    with pytest.raises(UsageError, match="has changed since"):
        model.with_edits(chosen)


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"off": "4.0"}, "no part 4.0: layers run from 0 to 3"),
        ({"off": "1.6"}, "heads run from 0 to 5"),
        ({"off": "1.ffn"}, "'1.ffn' is not a part"),
        ({"off": [1.1]}, "is not a part"),
        ({"scale": "1.1"}, "a part and a factor"),
        ({"scale": {"1.1": float("inf")}}, "from -1,000 to 1,000"),
        ({"steer": "nowhere.gguf"}, "There is no file"),
        ({"steer_strength": 2}, "needs a vector"),
        ({"toward": "a"}, "needs two texts"),
        ({"toward": "a", "away": "a"}, "give no direction"),
    ],
)
def test_a_bad_edit_names_its_cause(model, edits, message):
    with pytest.raises(UsageError, match=message):
        model.edited(**edits)


def test_edits_that_do_the_same_are_equal_and_survive_json():
    edits = ModelEdits(off=" 10.2, 9.MLP 9.06", scale=["3.attention = 2", "1.1=1", "9.10=0"])
    assert edits == ModelEdits(off=["9.6", "9.10", "9.mlp", "10.2"], scale={"3.attention": 2.0})
    assert edits.label == "9.6 9.10 9.mlp 10.2 off, 3.attention×2"
    assert ModelEdits(**edits.as_dict()) == edits


@pytest.mark.parametrize(
    ("name", "backend"), [("llama", "cpu"), ("llama", "torch"), ("qwen3.5", "cpu")]
)
def test_nothing_edited_reaches_an_unedited_reply(checkpoints, name, backend):
    plain = load(checkpoints(name), backend=backend)
    settings = SHORT | {"seed": 1, "max_tokens": 30}
    choices = [{"off": "1.mlp"}, {}, {"scale": "1.mlp=3"}, {"toward": "cat", "away": "dog"}]
    fresh = load(checkpoints(name), backend=backend, draft="off")
    expected = [list(fresh.edited(**edits).generate("the cat", **settings)) for edits in choices]
    replies = [iter(plain.edited(**edits).generate("the cat", **settings)) for edits in choices]
    in_turns = zip(*zip(*replies, strict=True), strict=True)
    assert list(map(list, in_turns)) == expected
    assert len({steps[0].entropy for steps in expected}) == len(choices)
    edited = plain.edited(off="1.mlp")
    assert edited.edited() is plain
    for owner, other in ((plain, edited), (edited, plain)):
        with pytest.raises(UsageError, match="other edits"):
            owner.generate("the cat", cache=other.cache)


@pytest.mark.parametrize("name", ["llama", "granite-moe", "qwen3.5", "phi3"])
def test_sample_i_is_the_lone_reply_for_seed_plus_i(checkpoints, name):
    model = load(checkpoints(name), backend="cpu").edited(off="1.mlp")
    prompt, count = tiny.random_ids(58 if name == "phi3" else 125), 70 if name == "llama" else 6
    settings = SHORT | {"stop": "e ", "temperature": 0.4}
    batch = model.sample(prompt, count, seed=5, **settings)
    steps = list(batch)
    for number in range(count):
        alone = model.generate(prompt, seed=5 + number, cache=model.new_cache(), **settings)
        assert [step for n, step in steps if n == number] == list(alone)
    assert len(batch.answers()) > 1


def test_samples_that_agree_are_computed_once(model, monkeypatch):
    rows, run = [], model.backend.run
    monkeypatch.setattr(model.backend, "run", lambda w: rows.append(len(w.embeddings)) or run(w))
    ids = tiny.random_ids(30, seed=9)
    (answer,) = model.sample(ids, 16, temperature=0, **SHORT).answers()
    assert (answer.share, answer.samples) == (1, tuple(range(16)))
    assert sum(rows) <= len(ids) + SHORT["max_tokens"]
    with pytest.raises(UsageError, match="from 1 to 1,000 samples"):
        model.sample(ids, 1001)


def test_samples_that_memory_cannot_hold_together_take_turns(model, monkeypatch):
    expected = model.sample("the cat", 5, seed=1, **SHORT).answers()
    room = 1200 * model.info.cache_bytes_per_token
    monkeypatch.setattr("glasschat.engine.generation.batch.free_memory", lambda: room)
    batch = model.sample("the cat", 5, seed=1, **SHORT)
    assert (len(batch.replies), batch.answers()) == (2, expected)


@given(st.lists(st.lists(st.integers(0, 2), max_size=5), min_size=1, max_size=12))
def test_the_tree_of_forks_spells_out_every_sample_once(samples):
    spelled = [[] for _ in samples]
    stretches = list(fork_tree(samples))
    for stretch in stretches:
        for number in stretch.samples:
            spelled[number] += samples[stretch.samples[0]][stretch.start : stretch.stop]
    assert spelled == samples
    depths = [stretch.depth for stretch in stretches]
    leaves = sum(a >= b for a, b in zip(depths, [*depths[1:], 0], strict=True))
    answers = distinct_answers(list(map(str, samples)))
    assert leaves == len(answers)
    assert sum(answer.share for answer in answers) == pytest.approx(1)
