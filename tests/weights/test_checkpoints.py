"""The forms that checkpoints come in, and the ways they are broken."""

import json
import pickle
import struct

import numpy as np
import peft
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


@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_weights_and_a_bare_vocabulary(model, own_folder, zipped):
    torch.save(
        load_file(own_folder / WEIGHTS),
        own_folder / "pytorch_model.bin",
        _use_new_zipfile_serialization=zipped,
    )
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
    (own_folder / "pytorch_model.bin").write_bytes(pickle.dumps(Trap(), protocol=2))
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
    assert [layer.window for layer in open_checkpoint(folder).spec.layers] == [None] * 4


@pytest.mark.parametrize(
    ("variant", "options"),
    [
        ("llama", {"target_modules": ["q_proj", "v_proj", "down_proj"]}),
        (
            "llama3",
            {"target_modules": "all-linear", "use_rslora": True, "modules_to_save": ["lm_head"]},
        ),
        ("gpt2", {"target_modules": ["c_attn", "c_fc"], "fan_in_fan_out": True}),
        ("neox", {"target_modules": ["query_key_value"], "bias": "all"}),
    ],
)
def test_a_lora_matches_peft(checkpoints, tmp_path, variant, options):
    torch.manual_seed(0)
    adapted = peft.get_peft_model(
        tiny.reference(checkpoints(variant)), peft.LoraConfig(r=4, lora_alpha=6, **options)
    ).eval()
    for weight in (w for w in adapted.parameters() if w.requires_grad):
        weight.data += torch.randn_like(weight) * 0.1
    adapted.save_pretrained(tmp_path / "lora")
    expected = tiny.reference_logprobs(adapted, IDS)
    for backend in ("cpu", "torch"):
        ours = load(checkpoints(variant), adapter=tmp_path / "lora", backend=backend)
        np.testing.assert_allclose(
            tiny.log_softmax(tiny.all_logits(ours, IDS)), expected, atol=1e-3
        )
    with pytest.raises(CheckpointError, match="does not fit this model"):
        load(checkpoints("qwen3"), adapter=tmp_path / "lora")
    with pytest.raises(CheckpointError, match="--adapter"):
        load(tmp_path / "lora")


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
    "model_type 'bert'": configure(model_type="bert"),
    "rope_type 'dynamic'": configure(rope_scaling={"type": "dynamic", "factor": 2}),
    "hidden_act 'mish'": configure(hidden_act="mish"),
    "quantization_config": configure(quantization_config={"bits": 4}),
    "num_hidden_layers should be": configure(num_hidden_layers=10**12),
    "hidden_size should be": configure(hidden_size="wide"),
    "has more layers": configure(num_hidden_layers=2),
}


@pytest.mark.parametrize("message", BREAKAGES)
@pytest.mark.parametrize("precision", ["exact", "q8"])
def test_a_broken_checkpoint_gets_a_clear_error(own_folder, message, precision):
    BREAKAGES[message](own_folder)
    with pytest.raises(CheckpointError, match=message):
        load(own_folder, precision=precision).generate("the").advance()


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
