"""LoRA adapters, against peft."""

import dataclasses
import json

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import save_file

from benchmarks.gguf_writer import Kind, write_gguf
from glasschat.engine import CheckpointError, GlasschatError, Message, load
from glasschat.weights.checkpoint import adapter_base, open_checkpoint, open_text
from glasschat.weights.formats import adapter_config
from tests.support import tiny

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning:peft")
IDS = tiny.random_ids(30)
TIED, UNTIED = "llama", "llama3"
CONFIG = "adapter_config.json"


def train(base, target, rows=None, save_embedding_layers="auto", **options):
    """Saves an adapter as if trained, and returns the model with it."""
    torch.manual_seed(0)
    model = tiny.reference(base)
    if rows:
        model.resize_token_embeddings(rows, mean_resizing=False)
    options = {"r": 4, "lora_alpha": 6, "target_modules": ["q_proj", "down_proj"]} | options
    adapted = peft.get_peft_model(model, peft.LoraConfig(**options)).eval()
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += torch.randn_like(weight) * 0.1
    adapted.save_pretrained(target, save_embedding_layers=save_embedding_layers)
    return adapted


def assert_matches(ours, adapted, ids=IDS):
    expected = tiny.reference_logprobs(adapted, ids, size=None)
    actual = tiny.log_softmax(tiny.all_logits(ours, ids), size=None)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.fixture
def lora(folder, tmp_path):
    train(folder, tmp_path / "lora")
    return tmp_path / "lora"


def test_an_adapter_is_compared_with_its_base_from_either_side(cli, folder, tmp_path):
    adapted = train(folder, lora := tmp_path / "lora")
    ids = load(folder).document("the cat sat on")
    with_it, without = (tiny.reference_logprobs(m, ids) for m in (adapted, tiny.reference(folder)))
    for flags, first, second in (
        (["--adapter", lora, "--other-adapter", ""], with_it, without),
        (["-m", folder, "--other-adapter", lora], without, with_it),
    ):
        for line in cli("inspect", "diff", "the cat sat on", *flags, "--json").lines:
            row = line["position"] - 1
            assert line["kl"] == pytest.approx(tiny.divergence(first[row], second[row]), abs=1e-3)


TABLES = ["embed_tokens", "lm_head"]
CASES = [
    (TIED, {}),
    (UNTIED, {"target_modules": "all-linear", "use_rslora": True, "modules_to_save": ["lm_head"]}),
    ("gpt2", {"target_modules": ["c_attn", "wte"], "modules_to_save": ["c_fc", "wpe"]}),
    ("neox", {"target_modules": ["query_key_value", "lm_head"], "bias": "all"}),
    ("phi3", {"target_modules": r".*\.[12]\..*(qkv|gate_up)_proj"}),
    ("gemma3", {"target_modules": ["embed_tokens", "up_proj"], "modules_to_save": ["norm"]}),
    ("qwen3.5", {"target_modules": "all-linear"}),
    ("qwen3.5", {"target_modules": ["q_proj", "in_proj_z"], "use_dora": True}),
    ("qwen3.5-moe", {"target_modules": ["k_proj", "in_proj_a", "shared_expert_gate"]}),
    ("gemma4", {"target_modules": "all-linear"}),
    ("gemma4-moe", {"target_modules": ["k_proj", "v_proj", "router.proj"]}),
    ("granite4", {"target_modules": "all-linear"}),
    ("gpt-oss", {"target_modules": ["q_proj", "o_proj"]}),
    ("lfm2", {"target_modules": "all-linear"}),
    ("olmo2", {"modules_to_save": ["post_attention_layernorm", "k_norm"]}),
    (TIED, {"layers_to_transform": [0, 2], "exclude_modules": ["layers.0.mlp.down_proj"]}),
    (
        TIED,
        {"alpha_pattern": {r"1\.mlp.down_proj": 20, "q_proj": -3}, "rank_pattern": {"q_proj": 2}},
    ),
    (TIED, {"rank_pattern": {"^model.layers.1.mlp.down_proj": 7}, "use_rslora": True}),
    ("qwen2", {"lora_bias": True, "bias": "lora_only"}),
    (TIED, {"lora_bias": True, "target_modules": ["v_proj", "o_proj", "up_proj"]}),
    ("neox", {"lora_bias": True, "target_modules": ["query_key_value"]}),
    ("qwen2", {"use_dora": True}),
    ("gpt2", {"use_dora": True, "target_modules": ["c_attn", "c_proj"]}),
    (TIED, {"init_lora_weights": "pissa", "target_modules": "all-linear"}),
    (TIED, {"init_lora_weights": "pissa", "target_modules": ["lm_head", "q_proj"]}),
    ("gpt2", {"init_lora_weights": "pissa", "target_modules": ["c_attn"]}),
    (TIED, {"init_lora_weights": "olora", "target_modules": "all-linear"}),
    ("neox", {"init_lora_weights": "olora", "target_modules": ["query_key_value"]}),
    *((TIED, {"init_lora_weights": start}) for start in ("gaussian", "orthogonal", "mica", "nora")),
    *(
        (variant, options)
        for variant in (TIED, UNTIED)
        for options in (
            {"target_modules": ["embed_tokens"]},
            {"target_modules": ["lm_head"]},
            {"target_modules": TABLES, "save_embedding_layers": False},
            {"target_modules": TABLES, "ensure_weight_tying": True},
            {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
            {"modules_to_save": ["embed_tokens"]},
            {"modules_to_save": ["lm_head"]},
            {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
            {"trainable_token_indices": [IDS[3], IDS[0]]},
            {"trainable_token_indices": {"embed_tokens": [IDS[0]], "lm_head": [5, 6]}},
            {"trainable_token_indices": {"lm_head": [5, 6]}},
            {"rows": 410},
            {"rows": 410, "modules_to_save": TABLES},
            {"rows": 410, "modules_to_save": ["embed_tokens"]},
            {"rows": 410, "modules_to_save": ["lm_head"]},
            {"rows": 410, "target_modules": TABLES},
            {"rows": 410, "trainable_token_indices": [409, 408]},
            {"rows": 402, "modules_to_save": ["lm_head"], "save_embedding_layers": False},
        )
    ),
    (UNTIED, {"trainable_token_indices": [IDS[0]], "modules_to_save": ["lm_head"]}),
    (TIED, {"rows": 410, "target_modules": ["embed_tokens"]}),
    (TIED, {"rows": 409, "trainable_token_indices": [407, 408], "save_embedding_layers": False}),
]


@pytest.mark.parametrize(("variant", "options"), CASES, ids=str)
def test_an_adapter_matches_peft(checkpoints, tmp_path, variant, options):
    adapted = train(checkpoints(variant), tmp_path, **options)
    ours = load(checkpoints(variant), adapter=tmp_path, backend="torch")
    assert_matches(ours, adapted, [*IDS, options.get("rows", 400) - 1])


def test_added_rows_and_biases_reach_the_cpu_backend(folder, tmp_path):
    adapted = train(folder, tmp_path, rows=430, lora_bias=True, modules_to_save=TABLES)
    assert_matches(load(folder, adapter=tmp_path, backend="cpu"), adapted, [*IDS, 429])
    quantised = tiny.all_logits(load(folder, adapter=tmp_path, precision="q8"), IDS)
    expected = tiny.reference_logprobs(adapted, IDS)
    assert tiny.divergence(expected, tiny.log_softmax(quantised)) < 0.02


@pytest.mark.parametrize(
    ("variant", "options"),
    [
        ("llama", {"modules_to_save": ["k_proj", "norm"]}),
        ("gemma2", {"modules_to_save": ["input_layernorm"]}),
        ("neox", {"target_modules": ["query_key_value"], "bias": "all"}),
        ("gpt2", {"target_modules": ["c_attn"], "modules_to_save": ["c_fc"]}),
        ("granite4", {"target_modules": ["q_proj", "k_proj"]}),
        ("gemma4", {"target_modules": "all-linear", "modules_to_save": ["q_norm"]}),
        ("lfm2", {"target_modules": "all-linear"}),
        ("qwen3.5", {"modules_to_save": ["norm"]}),
    ],
)
def test_an_adapter_goes_on_a_gguf_file(tmp_path, variant, options):
    # GGUF has no key for this number, and takes it to be the width of a head. It has no place
    # for the bias.
    folder = tiny.write(tmp_path / "base", variant, query_pre_attn_scalar=16, conv_bias=False)
    adapted = train(folder, tmp_path / "lora", **options)
    file = write_gguf(folder, tmp_path / "m.gguf", Kind.F32)
    ours = load(file, adapter=tmp_path / "lora", backend="torch")
    assert_matches(ours, adapted)


@pytest.mark.parametrize(
    ("variant", "module"),
    [
        ("qwen3-moe", "mlp.experts.0.up_proj"),
        ("gpt-oss", "mlp.experts"),
        ("granite-moe", "block_sparse_moe.input_linear"),
        ("lfm2", "conv.conv"),
    ],
)
def test_an_adapter_on_experts_or_a_convolution_is_refused(checkpoints, lora, variant, module):
    name = f"base_model.model.model.layers.0.{module}.lora_A.weight"
    save_file({name: torch.ones(4, 72)}, lora / "adapter_model.safetensors")
    with pytest.raises(CheckpointError, match=f"{module}. An adapter on experts or a conv"):
        open_checkpoint(checkpoints(variant), adapter=lora)


def test_an_adapter_on_reordered_heads_is_refused(checkpoints, tmp_path):
    train(checkpoints("qwen3.5"), tmp_path / "lora", target_modules=["in_proj_z"])
    file = write_gguf(checkpoints("qwen3.5"), tmp_path / "m.gguf", Kind.F32)
    with pytest.raises(CheckpointError, match=r"in_proj_z\. An adapter on the reordered DeltaNet"):
        open_checkpoint(file, adapter=tmp_path / "lora")


def test_every_key_of_peft_is_accounted_for():
    refused = {
        "alora_invocation_tokens",
        "arrow_config",
        "kasa_config",
        "layer_replication",
        "megatron_config",
        "monteclora_config",
        "target_parameters",
        "use_bdlora",
        "use_qalora",
        "velora_config",
    }
    keys = {field.name for field in dataclasses.fields(peft.LoraConfig)}
    assert keys - adapter_config.COMPUTED - adapter_config.HARMLESS == refused


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("init_lora_weights", "corda", "'corda', which is not supported"),
        ("init_lora_weights", "loftq", "'loftq', which is not supported"),
        ("init_lora_weights", "lora_ga", "'lora_ga', which is not supported"),
        ("init_lora_weights", "pissa_niter_4", "not supported"),
        ("layer_replication", [[0, 2], [1, 3]], "not supported"),
        ("use_something_new", True, "not supported"),
        ("peft_type", "IA3", "not supported"),
        ("task_type", "SEQ_CLS", "not supported"),
        ("lora_alpha", "high", "should be a number"),
        ("alpha_pattern", {"(": 2}, "should be a regular expression"),
        ("r", 8, "does not agree"),
        ("use_dora", True, "does not agree"),
        ("target_modules", ["q_proj"], "does not agree"),
        ("modules_to_save", ["embed_tokens", "score"], "does not agree"),
        ("trainable_token_indices", [5], "does not agree"),
        ("layers_to_transform", 0, "does not agree"),
    ],
)
def test_a_key_that_is_not_computed_is_refused_by_name(folder, lora, key, value, message):
    tiny.edit_json(lora / CONFIG, **{key: value}, something_switched_off=False)
    with pytest.raises(CheckpointError, match=rf"{CONFIG}.* {key} .*{message}"):
        open_checkpoint(folder, adapter=lora)


def test_unsloths_notes_make_no_difference(folder, tmp_path):
    adapted = train(folder, tmp_path)
    tiny.edit_json(tmp_path / CONFIG, unsloth_training_method="qlora", unsloth_load_in_4bit=True)
    assert_matches(load(folder, adapter=tmp_path, backend="torch"), adapted)


def test_an_adapter_that_does_not_fit_is_blamed(checkpoints, lora, tmp_path):
    with pytest.raises(CheckpointError, match=r"adapter_model\.safetensors.*does not fit this"):
        open_checkpoint(checkpoints("qwen3"), adapter=lora)
    with pytest.raises(CheckpointError, match=r"adapter_model\.safetensors.*does not fit this"):
        open_checkpoint(checkpoints("gpt2"), adapter=lora)
    base = checkpoints(UNTIED)
    train(base, tmp_path, rows=410, save_embedding_layers=False, modules_to_save=["embed_tokens"])
    with pytest.raises(CheckpointError, match="adds tokens, but lacks their rows of lm_head"):
        open_checkpoint(base, adapter=tmp_path)
    with pytest.raises(GlasschatError, match="one adapter cannot go on another"):
        open_checkpoint(lora, adapter=lora)


@pytest.mark.parametrize("with_vocabulary", [True, False])
def test_the_adapters_tokenizer_template_and_end_token_win(own_folder, tmp_path, with_vocabulary):
    tiny.edit_json(own_folder / "tokenizer_config.json", chat_template=None)
    lora = tmp_path / "lora"
    train(own_folder, lora)
    theirs = transformers.AutoTokenizer.from_pretrained(own_folder)
    theirs.add_special_tokens({"eos_token": "<|done|>"})
    theirs.chat_template = "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"
    theirs.save_pretrained(lora)
    if not with_vocabulary:
        (lora / "tokenizer.json").unlink()
    ours = load(own_folder, adapter=lora)
    expected = theirs.apply_chat_template([{"role": "user", "content": "the cat"}])["input_ids"]
    assert ours.generate([Message("user", "the cat")]).prompt_ids == expected
    assert expected[-1] == 400
    assert ours.tokenizer.end_ids == {2, 400}
    assert open_text(own_folder, adapter=lora) == ours.checkpoint.text


def test_an_adapter_alone_opens_the_model_that_it_names(folder, lora, cli):
    expected = tiny.all_logits(load(folder, adapter=lora), IDS)
    assert np.array_equal(tiny.all_logits(load(lora), IDS), expected)
    alone = cli("score", "--json", "--adapter", lora, "the cat").lines
    assert alone == cli("score", "--json", "-m", folder, "--adapter", lora, "the cat").lines
    assert alone != cli("score", "--json", "-m", folder, "the cat").lines


def test_ways_in_which_an_adapter_names_its_base(tmp_path):
    (tmp_path / "beside").mkdir()
    (lora := tmp_path / "lora").mkdir()

    def base(name, revision=None):
        config = {"base_model_name_or_path": name, "revision": revision}
        (lora / CONFIG).write_text(json.dumps(config))
        return adapter_base(lora)

    assert base("me/model", "v2") == "me/model@v2"
    assert base("./beside", "v2") == str(tmp_path / "beside")
    assert base("/far/hub/models--me--model/snapshots/abc") == "me/model@abc"
    for name in (None, "/far/away"):
        with pytest.raises(CheckpointError, match=f"{CONFIG} names .* -m"):
            base(name)


def test_an_adapter_in_a_models_own_folder(own_folder, model, folder):
    adapted = train(own_folder, own_folder)
    assert_matches(load(own_folder), adapted)
    tiny.edit_json(own_folder / CONFIG, base_model_name_or_path=str(folder))
    merged = load(own_folder)
    assert np.array_equal(tiny.all_logits(merged, IDS), tiny.all_logits(model, IDS))
    assert "also holds an adapter" in merged.info.notices[0]
