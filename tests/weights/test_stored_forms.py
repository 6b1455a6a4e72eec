"""The ways in which experts, quantised weights and text models are stored in a folder."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from glasschat.engine import CheckpointError, load
from glasschat.engine.backends.cpu.quantise.layouts import keeps_blocks
from glasschat.engine.footprint import footprint
from glasschat.weights.checkpoint import open_checkpoint
from glasschat.weights.data_file import DataFile
from glasschat.weights.sources.outline import outline_folder
from tests.support import tiny

IDS = tiny.random_ids(40)
WEIGHTS = "model.safetensors"


def read(folder):
    return {name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS).items()}


def logprobs(folder, **options):
    return tiny.log_softmax(tiny.all_logits(load(folder, **options or {"backend": "torch"}), IDS))


def assert_matches(folder, reference):
    np.testing.assert_allclose(logprobs(folder), tiny.reference_logprobs(reference, IDS), atol=5e-4)


@pytest.mark.parametrize("variant", ["granite-moe", "mixtral", "qwen3-moe", "qwen3.5-moe"])
def test_experts_load_as_transformers_holds_them_too(checkpoints, tmp_path, variant):
    folder = tiny.copy(checkpoints(variant), tmp_path / "model")
    reference = tiny.reference(checkpoints(variant))
    reference.save_pretrained(folder, save_original_format=False)
    assert read(folder).keys() != read(checkpoints(variant)).keys()
    assert_matches(folder, reference)


SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
VISION = SMALL | {"num_attention_heads": 2}
WRAPPERS = [
    ("qwen3.5", "qwen3_5", {"vision_config": SMALL | {"depth": 1, "num_heads": 2}}),
    ("qwen3.5-moe", "qwen3_5_moe", {"vision_config": SMALL | {"depth": 1, "num_heads": 2}}),
    (
        "gemma4",
        "gemma4",
        {"vision_config": VISION | {"num_key_value_heads": 2}, "audio_config": VISION},
    ),
    (
        "gemma4-unified",
        "gemma4_unified",
        {"vision_config": {"mm_embed_dim": 16, "output_proj_dims": 16}, "audio_config": {}},
    ),
    ("mistral", "mistral3", {"vision_config": VISION, "tie_word_embeddings": False}),
    ("ministral3", "mistral3", {"vision_config": VISION}),
    ("lfm2", "lfm2_vl", {"vision_config": VISION, "projector_hidden_size": 16}),
]


@pytest.mark.parametrize(("variant", "model_type", "media"), WRAPPERS, ids=[w[0] for w in WRAPPERS])
def test_the_text_model_is_read_out_of_a_larger_one(
    checkpoints, tmp_path, variant, model_type, media
):
    folder = tiny.copy(checkpoints(variant), tmp_path / "model")
    text = json.loads((folder / "config.json").read_text())
    config = transformers.AutoConfig.for_model(model_type, text_config=text, **media)
    whole = transformers.AutoModelForImageTextToText.from_config(
        config, attn_implementation="eager"
    )
    tiny.randomise(whole)
    whole.save_pretrained(folder)
    save_file(read(folder) | {"mtp.fc.weight": torch.ones(2)}, folder / WEIGHTS)
    assert_matches(folder, whole.eval())


def test_keys_and_values_that_a_layer_never_makes_may_be_stored(checkpoints, tmp_path):
    folder = tiny.copy(checkpoints("gemma4"), tmp_path / "model")
    idle = ("k_proj", "v_proj", "k_norm")
    extra = {f"model.layers.5.self_attn.{name}.weight": torch.ones(2) for name in idle}
    save_file(read(folder) | extra, folder / WEIGHTS)
    assert_matches(folder, tiny.reference(checkpoints("gemma4")))


def test_one_expert_is_read_without_the_others_and_only_once(checkpoints, monkeypatch):
    tensor = open_checkpoint(checkpoints("gpt-oss")).tensors["0.experts_out.weight"]
    expected = read(checkpoints("gpt-oss"))["model.layers.0.mlp.experts.down_proj"][3].T
    sizes = []
    original = DataFile.read

    def counting(file, offset, target):
        sizes.append(target.size)
        return original(file, offset, target)

    monkeypatch.setattr(DataFile, "read", counting)
    bands = [tensor.floats(first, first + 8) for first in range(3 * 72, 4 * 72, 8)]
    np.testing.assert_array_equal(np.concatenate(bands), expected)
    assert sizes == [expected.numel()]


@pytest.mark.parametrize("height", [1, 50, 200])
def test_bands_may_cross_from_one_expert_to_the_next(checkpoints, height):
    tensor = open_checkpoint(checkpoints("gpt-oss")).tensors["0.experts_in.weight"]
    stored = read(checkpoints("gpt-oss"))["model.layers.0.mlp.experts.gate_up_proj"].mT
    expected = torch.cat([stored[:, ::2], stored[:, 1::2]], 1).flatten(0, 1)
    rows = len(expected)
    bands = [tensor.floats(first, min(first + height, rows)) for first in range(0, rows, height)]
    np.testing.assert_array_equal(np.concatenate(bands), expected)


@pytest.fixture(scope="module")
def mxfp4(tmp_path_factory):
    """gpt-oss as it is published, and the same weights as transformers decodes them."""
    root = tmp_path_factory.mktemp("mxfp4")
    plain = tiny.write(root / "plain", "gpt-oss", hidden_size=96, intermediate_size=64)
    packed = tiny.copy(plain, root / "packed")
    decoded = read(plain)
    coded = read(plain)
    torch.manual_seed(0)
    for name in [name for name in decoded if name.endswith("_proj")]:
        experts, columns, rows = coded.pop(name).shape
        groups = (experts, rows, columns // 32)
        blocks = coded[f"{name}_blocks"] = torch.randint(256, (*groups, 16), dtype=torch.uint8)
        scales = coded[f"{name}_scales"] = torch.randint(120, 124, groups, dtype=torch.uint8)
        decoded[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    save_file(decoded, plain / WEIGHTS)
    save_file(coded, packed / WEIGHTS)
    tiny.edit_json(packed / "config.json", quantization_config={"quant_method": "mxfp4"})
    return packed, tiny.reference(plain)


def test_mxfp4_experts_match_transformers(mxfp4):
    packed, reference = mxfp4
    assert_matches(packed, reference)
    expected = tiny.reference_logprobs(reference, IDS)
    assert tiny.divergence(expected, logprobs(packed, precision="q8")) < 0.02
    assert keeps_blocks(open_checkpoint(packed), "q8")


def test_the_size_of_mxfp4_experts_is_known_from_the_config(mxfp4):
    whole = open_checkpoint(mxfp4[0])
    experts = {n: t for n, t in outline_folder(mxfp4[0]).tensors.items() if ".experts_" in n}
    outlined = replace(whole, tensors=whole.tensors | experts)
    assert experts
    assert footprint(outlined, "q4", 0) == footprint(whole, "q4", 0)


def test_mxfp4_codes_without_their_scales_are_refused(mxfp4, tmp_path):
    folder = tiny.copy(mxfp4[0], tmp_path / "model")
    tensors = read(folder)
    del tensors["model.layers.1.mlp.experts.down_proj_scales"]
    save_file(tensors, folder / WEIGHTS)
    with pytest.raises(CheckpointError, match="down_proj_blocks' lacks the scales"):
        open_checkpoint(folder)


@pytest.mark.parametrize(("variant", "block"), [("ministral3", None), ("qwen3-moe", [16, 32])])
def test_fp8_weights_are_multiplied_by_their_scales(checkpoints, tmp_path, variant, block):
    plain = tiny.copy(checkpoints(variant), tmp_path / "plain")
    packed = tiny.copy(plain, tmp_path / "packed")
    decoded = read(plain)
    coded = read(plain)
    torch.manual_seed(0)
    for name in [name for name in decoded if name.endswith("_proj.weight")]:
        rows, columns = decoded[name].shape
        scales = (1 + torch.rand((-(-rows // 16), -(-columns // 32)) if block else ())) / 300
        spread = torch.kron(scales, torch.ones(block))[:rows, :columns] if block else scales
        coded[name] = (decoded[name] / spread).to(torch.float8_e4m3fn)
        coded[f"{name}_scale_inv"] = scales
        coded[name.replace("weight", "activation_scale")] = torch.tensor(0.5)
        decoded[name] = coded[name].float() * spread
    save_file(decoded, plain / WEIGHTS)
    save_file(coded, packed / WEIGHTS)
    quantisation = {"quant_method": "fp8", "weight_block_size": block}
    tiny.edit_json(packed / "config.json", quantization_config=quantisation)
    assert_matches(packed, tiny.reference(plain))
    tiny.edit_json(
        packed / "config.json", quantization_config=quantisation | {"weight_block_size": [8, 8]}
    )
    with pytest.raises(CheckpointError, match="lacks the scales"):
        open_checkpoint(packed)
