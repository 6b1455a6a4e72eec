"""Writes a Llama checkpoint with a byte-level vocabulary as GGUF, for llama.cpp to run."""

import json
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
from safetensors.torch import load_file

Kind = gguf.GGMLQuantizationType


def _describe(writer: gguf.GGUFWriter, config: dict) -> None:
    sizes = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
    }
    for key, size in sizes.items():
        writer.add_uint32(f"llama.{key}", size)
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_eos_token_id(config["eos_token_id"])


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, rows: int) -> None:
    source = json.loads((folder / "tokenizer.json").read_bytes())
    tokens, kinds = [f"[PAD{n}]" for n in range(rows)], [gguf.TokenType.UNUSED] * rows
    for token, number in source["model"]["vocab"].items():
        tokens[number], kinds[number] = token, gguf.TokenType.NORMAL
    for added in source["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], kinds[added["id"]] = added["content"], kind
    merges = source["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm" if "Digits" in str(source["pre_tokenizer"]) else "gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges(merges if isinstance(merges[0], str) else list(map(" ".join, merges)))
    writer.add_add_bos_token(False)
    writer.add_chat_template(
        json.loads((folder / "tokenizer_config.json").read_bytes())["chat_template"]
    )


def write_gguf(
    folder: Path,
    target: Path,
    kind: Kind = Kind.F16,
    encode: Callable[..., np.ndarray] = gguf.quantize,
) -> Path:
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    _describe(writer, config)
    _add_vocabulary(writer, folder, config["vocab_size"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        values, stored_as = tensor.float().numpy(), kind if tensor.ndim == 2 else Kind.F32
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp wants each rotated pair in neighbouring rows.
            head, row = np.divmod(np.arange(len(values)), 2 * half)
            values = values[head * 2 * half + row % 2 * half + row // 2]
        data = encode(values, kind) if tensor.ndim == 2 else values
        writer.add_tensor(names.get_name(name, (".weight",)), data, raw_dtype=stored_as)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target
