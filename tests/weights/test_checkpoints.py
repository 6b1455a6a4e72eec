"""The forms that checkpoints come in, and the ways they are broken."""

import json
import os
import re
import shutil
import struct

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from glasschat.engine import CheckpointError, GlasschatError, Message, footprint, load
from glasschat.weights.checkpoint import open_checkpoint
from tests.support import tiny

IDS = tiny.random_ids(40)
WEIGHTS = "model.safetensors"


def same_logits(a, b):
    return np.array_equal(tiny.all_logits(a, IDS), tiny.all_logits(b, IDS))


def test_a_pickle_from_before_the_zip_format_is_refused_by_name(own_folder):
    weights = load_file(own_folder / WEIGHTS, backend="pread")  # Windows deletes no mapped file
    torch.save(weights, own_folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    (own_folder / WEIGHTS).unlink()
    with pytest.raises(CheckpointError, match=r"before PyTorch 1\.6"):
        load(own_folder)


def test_pickled_weights_and_a_bare_vocabulary(model, own_folder):
    torch.save(load_file(own_folder / WEIGHTS), own_folder / "pytorch_model.bin")
    Tokenizer.from_file(str(own_folder / "tokenizer.json")).model.save(str(own_folder))
    (own_folder / "merges.txt").write_bytes(
        b"\xef\xbb\xbf" + (own_folder / "merges.txt").read_bytes().replace(b"\n", b"\r\n")
    )
    (own_folder / WEIGHTS).unlink()
    (own_folder / "tokenizer.json").unlink()
    older = load(own_folder)
    assert same_logits(older, model)
    assert older.document(tiny.PROSE) == model.document(tiny.PROSE)


def test_a_pickle_never_runs_code(own_folder, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (own_folder / WEIGHTS).unlink()
    torch.save(Trap(), own_folder / "pytorch_model.bin")
    with pytest.raises(CheckpointError, match="never runs"):
        load(own_folder)
    assert not (tmp_path / "ran").exists()


def test_a_trainers_folder_borrows_its_tokenizer_and_template(model, folder, own_folder, tmp_path):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (own_folder / name).unlink()
    with pytest.raises(CheckpointError, match="--tokenizer"):
        load(own_folder)
    (template := tmp_path / "t.jinja").write_bytes(b"\xef\xbb\xbfQ:\r\n{{ messages[0].content }}")
    borrowed = load(own_folder, tokenizer=folder, chat_template=template)
    assert borrowed.generate([Message("user", "cat")]).prompt_ids == model.document("Q:\ncat")


@pytest.mark.parametrize(
    ("variant", "old_style"),
    [
        ("llama3", lambda rope: {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}),
        ("neox", lambda rope: {"rotary_emb_base": rope["rope_theta"], "rotary_pct": 0.5}),
        (
            "gemma3",
            lambda rope: {
                "rope_scaling": {"type": "linear", "factor": 8.0},
                "sliding_window_pattern": 2,
            },
        ),
        ("qwen2", lambda rope: {"rope_theta": rope["rope_theta"]}),
    ],
)
def test_older_configs_mean_the_same(checkpoints, tmp_path, variant, old_style):
    path = tiny.copy(checkpoints(variant), tmp_path / "old") / "config.json"
    config = json.loads(path.read_text())
    config.pop("layer_types", None)
    config |= old_style(config.pop("rope_parameters"))
    path.write_bytes(b"\xef\xbb\xbf" + json.dumps(config, indent=1).replace("\n", "\r\n").encode())
    assert open_checkpoint(path.parent).spec == open_checkpoint(checkpoints(variant)).spec


def test_a_switched_off_sliding_window_is_off(checkpoints, tmp_path):
    folder = tiny.copy(checkpoints("qwen2"), tmp_path / "model")
    tiny.edit_json(folder / "config.json", use_sliding_window=False)
    assert [layer.mixer.window for layer in open_checkpoint(folder).spec.layers] == [None] * 4


def rewrite(change):
    def apply(folder):
        tensors = {name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS).items()}
        change(tensors)
        save_file(tensors, folder / WEIGHTS)

    return apply


def configure(**changes):
    return lambda folder: tiny.edit_json(folder / "config.json", **changes)


def overwrite(name, content):
    return lambda folder: (folder / name).write_bytes(content((folder / name).read_bytes()))


def shard_index(shard):
    def apply(folder):
        (folder / WEIGHTS).unlink()
        (folder / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": {"a": shard}}))

    return apply


DOWN = "model.layers.1.mlp.down_proj.weight"
BREAKAGES = {
    "truncated or damaged": overwrite(WEIGHTS, lambda data: data[:-100]),
    "is truncated": overwrite(WEIGHTS, lambda data: struct.pack("<Q", 2**60) + data[8:]),
    "git lfs pull": overwrite(WEIGHTS, lambda _: b"version https://git-lfs.github.com/spec/v1\n"),
    "model-2.safetensors is missing": shard_index("model-2.safetensors"),
    "does not list files beside it": shard_index("../../secret"),
    "config.json is missing": lambda folder: (folder / "config.json").unlink(),
    "not valid JSON": overwrite("config.json", lambda data: data[:50]),
    "tokenizer.json is damaged": overwrite("tokenizer.json", lambda data: data[:50]),
    "lacks the tensor layers.1.mlp.down_proj": rewrite(lambda t: t.pop(DOWN)),
    "wrong shape in layers.1.mlp.down_proj": rewrite(
        lambda t: t.update({DOWN: t[DOWN].T.contiguous()})
    ),
    "stored as I8": rewrite(lambda t: t.update({DOWN: t[DOWN].to(torch.int8)})),
    "not a number|not all finite": rewrite(lambda t: t[DOWN][3].fill_(torch.nan)),
    "model_type 'bart'": configure(model_type="bart"),
    "rope_type 'dynamic'": configure(rope_scaling={"type": "dynamic", "factor": 2}),
    "hidden_act 'mish'": configure(hidden_act="mish"),
    "quantization_config .* quantised from": configure(quantization_config={"bits": 4}),
    "num_hidden_layers should be": configure(num_hidden_layers=10**12),
    "hidden_size should be": configure(hidden_size="wide"),
    "has more layers": configure(num_hidden_layers=2),
    r"config\.json has is_causal False": configure(is_causal=False),
    "per_layer_config": configure(per_layer_config={"1": {"intermediate_size": 3}}),
    "transformers_weights": configure(transformers_weights="other.safetensors"),
    "architectures .*Classification": configure(architectures=["LlamaForSequenceClassification"]),
    "architectures .'LlamaModel'": configure(
        architectures=["LlamaModel"], tie_word_embeddings=False
    ),
    "auto_map 'Novel'": configure(auto_map={"AutoModelForCausalLM": "modeling_novel.Novel"}),
    "holds 'layers.1.mlp.down_proj.bias', which is not supported": rewrite(
        lambda t: t.update({DOWN.replace("weight", "bias"): torch.ones(72)})
    ),
    "holds 'lm_head.bias'": rewrite(lambda t: t.update({"lm_head.bias": torch.ones(407)})),
    "a second tensor": rewrite(lambda t: t.update({f"module.{DOWN}": t[DOWN] * 2})),
    "a naming that is not supported": rewrite(lambda t: t.update({f"policy.{DOWN}": t.pop(DOWN)})),
    r"weights as model\.onnx, which is not supported": lambda folder: (folder / WEIGHTS).rename(
        folder / "model.onnx"
    ),
    r"tokenizer as spiece\.model, which is not supported": lambda folder: (
        folder / "tokenizer.json"
    ).rename(folder / "spiece.model"),
}


@pytest.mark.parametrize("message", BREAKAGES)
@pytest.mark.parametrize("precision", ["exact", "q8"])
def test_a_broken_checkpoint_gets_a_clear_error(own_folder, message, precision):
    BREAKAGES[message](own_folder)
    with pytest.raises(CheckpointError, match=message):
        load(own_folder, precision=precision).generate("the").advance()


def assert_matches_transformers(folder, original=None):
    expected = tiny.reference_logprobs(tiny.reference(original or folder), IDS)
    actual = tiny.log_softmax(tiny.all_logits(load(folder, backend="torch"), IDS))
    np.testing.assert_allclose(actual, expected, atol=5e-4)


# Each of these means something to some family.
STRAY_KEYS = {
    "attention_bias": True,
    "attn_logit_softcapping": 1.0,
    "final_logit_softcapping": 3.0,
    "mlp_bias": True,
    "no_rope_layer_interval": 3,
    "query_pre_attn_scalar": 3,
    "rope_local_base_freq": 5.0,
    "rotary_emb_base": 7,
    "rotary_pct": 0.5,
    "use_parallel_residual": True,
    "use_sliding_window": False,
}


@pytest.mark.parametrize(
    "variant",
    ["llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3", "phi3", "smollm3", "neox", "gpt2"],
)
def test_another_familys_keys_mean_what_they_do_to_transformers(checkpoints, tmp_path, variant):
    path = tiny.copy(checkpoints(variant), tmp_path / "model") / "config.json"
    path.write_text(json.dumps(STRAY_KEYS | json.loads(path.read_text())))
    assert_matches_transformers(path.parent)


@pytest.mark.parametrize(
    ("variant", "changes"),
    [
        ("llama", {"partial_rotary_factor": 0.5}),
        ("gpt2", {"num_attention_heads": 3}),
        ("phi3", {"rope_parameters": tiny.LONGROPE | {"rope_type": "yarn", "factor": 4.0}}),
        (
            "gemma3",
            {
                "rope_parameters": {"full_attention": {"rope_theta": 50.0}},
                "rope_scaling": {"rope_type": "linear", "factor": 2.0},
            },
        ),
        (
            "gemma3",
            {
                "rope_parameters": {
                    "full_attention": {"rope_type": "default", "rope_theta": 50.0},
                    "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
                    "rope_type": "default",
                    "rope_theta": None,
                }
            },
        ),
    ],
)
def test_unusual_spellings_match_transformers(checkpoints, tmp_path, variant, changes):
    folder = tiny.copy(checkpoints(variant), tmp_path / "model")
    tiny.edit_json(folder / "config.json", **changes)
    assert_matches_transformers(folder)


@pytest.mark.parametrize(
    ("variant", "old", "new"),
    [
        ("llama", "^", "_orig_mod."),
        ("llama", r"(layers\.\d)", r"\1._orig_mod"),
        ("gpt2", "^", "module._orig_mod."),
        ("llama", "model.embed_tokens", "lm_head"),  # a tied pair, saved under its other name
        ("neox", "embed_out", "lm_head"),
    ],
)
def test_other_names_of_the_same_tensors_load(checkpoints, tmp_path, variant, old, new):
    folder = tiny.copy(checkpoints(variant), tmp_path / "model")
    renamed = {re.sub(old, new, name): t.clone() for name, t in load_file(folder / WEIGHTS).items()}
    assert renamed.keys() != load_file(folder / WEIGHTS).keys()
    save_file(renamed, folder / WEIGHTS)
    assert_matches_transformers(folder, checkpoints(variant))


def test_a_stored_head_outranks_tying_and_idle_tensors_are_let_be(own_folder):
    extra = {
        "lm_head.weight": torch.randn(407, 72, generator=torch.Generator().manual_seed(0)),
        "model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(6),
        "v_head.summary.weight": torch.ones(1, 72),
    }
    rewrite(lambda tensors: tensors.update(extra))(own_folder)
    assert_matches_transformers(own_folder)


def test_gemma_3s_text_model_is_read_out_of_its_vision_model(checkpoints, tmp_path):
    folder = tiny.copy(checkpoints("gemma3"), tmp_path / "model")
    text = json.loads((folder / "config.json").read_text())
    whole = {"model_type": "gemma3", "architectures": ["Gemma3ForConditionalGeneration"]}
    (folder / "config.json").write_text(json.dumps(whole | {"text_config": text}))
    tensors = {f"language_model.{n}": t.clone() for n, t in load_file(folder / WEIGHTS).items()}
    save_file(tensors | {"vision_tower.head.weight": torch.ones(2)}, folder / WEIGHTS)
    assert_matches_transformers(folder, checkpoints("gemma3"))


def test_a_models_own_code_is_said_not_to_run(own_folder):
    configure(auto_map={"AutoModelForCausalLM": "modeling_llama.LlamaForCausalLM"})(own_folder)
    (notice,) = load(own_folder).info.notices
    assert "never run" in notice


def test_naming_other_weights_does_not_load_the_usual_ones(own_folder):
    shutil.copy(own_folder / WEIGHTS, own_folder / "tuned.safetensors")
    with pytest.raises(CheckpointError, match=r"tuned\.safetensors is not one of"):
        load(own_folder / "tuned.safetensors")


def write_over(file, *, keep_time):
    """Changes a few numbers near the end, in place, as `cp` would."""
    before = file.stat()
    with file.open("r+b") as opened:
        opened.seek(before.st_size * 9 // 10 // 64 * 64)
        opened.write(bytes(64))
    if keep_time:
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("keep_time", [False, True])
@pytest.mark.parametrize("pickled", [False, True])
def test_weights_written_over_in_use_stop_the_model(own_folder, pickled, keep_time):
    file = own_folder / WEIGHTS
    if pickled:
        file = own_folder / "pytorch_model.bin"
        torch.save(load_file(own_folder / WEIGHTS), file)
        (own_folder / WEIGHTS).unlink()
    running = load(own_folder)
    write_over(file, keep_time=keep_time)
    with pytest.raises(CheckpointError, match="changed while in use"):
        tiny.all_logits(running, IDS)


def test_a_model_outlives_its_files_move_and_deletion(model, own_folder, tmp_path):
    running = load(own_folder)
    steps = (
        lambda: (own_folder / WEIGHTS).chmod(0o400),
        lambda: (own_folder / WEIGHTS).rename(tmp_path / "moved"),
        lambda: (own_folder / WEIGHTS).write_bytes(b"another model"),
        lambda: (tmp_path / "moved").rename(tmp_path / "again"),
        lambda: (tmp_path / "again").chmod(0o600),  # or Windows would not delete it
        lambda: (tmp_path / "again").unlink(),
    )
    for step in steps:
        step()
        assert same_logits(running, model)


def test_weights_moved_and_then_written_over_stop_the_model(own_folder, tmp_path):
    running = load(own_folder)
    file = (own_folder / WEIGHTS).rename(tmp_path / "moved")
    before = file.stat()
    file.write_bytes(file.read_bytes()[::-1])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(CheckpointError, match="changed while in use"):
        tiny.all_logits(running, IDS)


def test_a_converted_copy_is_not_used_for_new_weights_of_the_same_size_and_time(
    own_folder, tmp_path
):
    old = tiny.all_logits(load(own_folder, precision="q8"), IDS)
    write_over(own_folder / WEIGHTS, keep_time=True)
    new = load(own_folder, precision="q8")
    assert same_logits(new, load(tiny.copy(own_folder, tmp_path / "fresh"), precision="q8"))
    assert not np.array_equal(tiny.all_logits(new, IDS), old)


def test_a_model_too_large_is_refused_with_what_would_fit(folder, monkeypatch):
    monkeypatch.setattr(
        footprint, "free_memory", lambda: footprint.footprint(open_checkpoint(folder), "q8", 1024)
    )
    with pytest.raises(CheckpointError, match=r"would fit with --precision q8\."):
        load(folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": 5000}, "at most 1,024"),
        ({"threads": 0}, "threads must be"),
        ({"backend": "torch", "precision": "q4"}, "belongs to the cpu backend"),
        ({"device": "cuda:99"}, "not available"),
        ({"draft": tiny.GPT2}, "another vocabulary"),
        ({"tokenizer": tiny.GPT2}, "the model only 407"),
    ],
)
def test_options_that_cannot_work_are_named(folder, options, message):
    with pytest.raises(GlasschatError, match=message):
        load(folder, **options)


def test_auto_precision_turns_to_q8_past_its_limit(folder, monkeypatch):
    assert load(folder, backend="cpu").info.precision == "exact"
    monkeypatch.setattr(footprint, "EXACT_UP_TO", 1000)
    assert load(folder, backend="cpu").info.precision == "q8"
