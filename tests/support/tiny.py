"""Tiny random checkpoints of every family, written by `transformers`."""

import json
import shutil
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from glasschat.engine.backends.base import LOGITS

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
PYTHIA = "EleutherAI/pythia-70m"
PROSE = topics["execmodel"]
VOCABULARY = 400
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# Widths that are no multiple of a vector or a panel, and a vocabulary padded past the tokenizer's.
SHAPE = {
    "vocab_size": VOCABULARY + 7,
    "hidden_size": 72,
    "intermediate_size": 100,
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
STRETCHED = {"rope_theta": 500.0, "original_max_position_embeddings": 64}
LONGROPE = {"rope_type": "longrope", "short_factor": [1, 1.2, 1.5], "long_factor": [2, 5, 9]}
MULTIPLIERS = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.4,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.7,
}
EXPERTS = {"num_local_experts": 7, "num_experts_per_tok": 3, "intermediate_size": 44}
QWEN_EXPERTS = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 44}
QWEN_HYBRID = {
    "head_dim": 32,
    "layer_types": ["linear_attention", "linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 20,
    "linear_value_head_dim": 12,
}
ALTERNATING = {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"] * 2}
GEMMA4 = ALTERNATING | {"head_dim": 16, "global_head_dim": 32, "final_logit_softcapping": 6.0}
VALUES_FROM_KEYS = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
YARN = STRETCHED | {"rope_type": "yarn", "factor": 16.0}
MINISTRAL_ROPE = YARN | {"mscale": 1.0, "mscale_all_dim": 0.5, "llama_4_scaling_beta": 0.3}
VARIANTS = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "llama-biased-linear": (
        "llama",
        {
            "attention_bias": True,
            "mlp_bias": True,
            "head_dim": 20,
            "rope_parameters": {"rope_type": "linear", "factor": 3.0},
        },
    ),
    "llama3": (
        "llama",
        {
            "rope_parameters": STRETCHED
            | {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
            }
        },
    ),
    "mistral": ("mistral", {"sliding_window": 20}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 2}),
    "qwen2-yarn": ("qwen2", {"rope_parameters": YARN}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gemma2": (
        "gemma2",
        {
            "head_dim": 16,
            "sliding_window": 20,
            "query_pre_attn_scalar": 9,
            "attn_logit_softcapping": 2.0,
            "final_logit_softcapping": 6.0,
        },
    ),
    "gemma3": (
        "gemma3_text",
        {
            "head_dim": 16,
            "sliding_window": 20,
            "query_pre_attn_scalar": 24,
            "sliding_window_pattern": 2,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
    "phi3": (
        "phi3",
        {
            "sliding_window": 150,
            "original_max_position_embeddings": 160,
            "partial_rotary_factor": 0.5,
            "rope_scaling": LONGROPE,
        },
    ),
    "smollm3": ("smollm3", {"no_rope_layer_interval": 2}),
    "neox": ("gpt_neox", {"rotary_pct": 0.5, "num_key_value_heads": None}),
    "neox-serial": (
        "gpt_neox",
        {"rotary_pct": 1, "use_parallel_residual": False, "num_key_value_heads": None},
    ),
    "gpt2": ("gpt2", {"n_inner": 101, "intermediate_size": None, "num_key_value_heads": None}),
    "granite": ("granite", MULTIPLIERS | {"tie_word_embeddings": True}),
    "granite-moe": ("granitemoe", MULTIPLIERS | EXPERTS),
    "granite-shared": (
        "granitemoeshared",
        MULTIPLIERS | EXPERTS | {"shared_intermediate_size": 52},
    ),
    "granite4": (
        "granitemoehybrid",
        MULTIPLIERS
        | {
            "layer_types": ["attention"] * 4,
            "position_embedding_type": "rope",
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "shared_intermediate_size": 52,
            "mamba_n_heads": 2,
        },
    ),
    "olmo2": ("olmo2", {}),
    "olmo3": ("olmo3", {"sliding_window": 20, "rope_scaling": YARN}),
    "mixtral": ("mixtral", EXPERTS | {"sliding_window": 20}),
    "ministral": ("ministral", ALTERNATING | {"head_dim": 16}),
    "ministral3": (
        "ministral3",
        {
            "head_dim": 16,
            "rope_parameters": MINISTRAL_ROPE,
        },
    ),
    "qwen3-moe": ("qwen3_moe", QWEN_EXPERTS | {"head_dim": 16, "mlp_only_layers": [1]}),
    "qwen3.5": ("qwen3_5_text", QWEN_HYBRID),
    "qwen3.5-moe": (
        "qwen3_5_moe_text",
        QWEN_HYBRID
        | QWEN_EXPERTS
        | {"shared_expert_intermediate_size": 52, "intermediate_size": None},
    ),
    "gemma4": (
        "gemma4_text",
        GEMMA4
        | {
            "num_hidden_layers": 6,
            "layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 2,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 20,
            "vocab_size_per_layer_input": SHAPE["vocab_size"],
        },
    ),
    "gemma4-moe": (
        "gemma4_text",
        GEMMA4
        | VALUES_FROM_KEYS
        | {
            "hidden_size_per_layer_input": 0,
            "enable_moe_block": True,
            "num_experts": 7,
            "top_k_experts": 3,
            "moe_intermediate_size": 44,
        },
    ),
    "gemma4-unified": ("gemma4_unified_text", GEMMA4 | VALUES_FROM_KEYS),
    "gpt-oss": (
        "gpt_oss",
        EXPERTS
        | {
            "head_dim": 16,
            "sliding_window": 20,
            "swiglu_limit": 1.5,
            "rope_parameters": YARN | {"truncate": False},
        },
    ),
    "lfm2": ("lfm2", {"full_attn_idxs": [2], "conv_bias": True, "block_multiple_of": 20}),
}


@cache
def _tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(
        [
            "the cat sat on a mat, and the quick brown dog ran over their blue table; some "
            "assistant helps users while system prompts explain everything about probability"
        ],
        trainer,
    )
    spare = VOCABULARY - tokenizer.get_vocab_size()
    tokenizer.add_tokens([f"<word{n}>" for n in range(spare)])
    return tokenizer


def randomise(model):
    """The weights are large, and no norm is near 1 nor any bias near 0: a wrong detail shows."""
    random = np.random.default_rng(0)
    config = model.config.get_text_config()
    scalars = [pair for pair in model.named_buffers() if pair[0].endswith("layer_scalar")]
    for name, weight in [*model.named_parameters(), *scalars]:
        noise = torch.from_numpy(random.normal(size=weight.shape)).float()
        if name.endswith("A_log"):  # from heads that forget in a few tokens to ones that hardly do
            weight.data = torch.linspace(-6, -1, len(weight))
        elif name.endswith(("sinks", "conv1d.weight", "conv.weight")):
            weight.data = noise * 0.6
        elif weight.ndim >= 2:
            gain = 2 if "embed" in name or "wte" in name else 1.2
            weight.data = noise * gain / config.hidden_size**0.5
        elif config.model_type.startswith("gemma4") and name.endswith("q_norm.weight"):
            weight.data = (1 + noise * 0.3) / len(weight) ** 0.5  # nothing else scales its scores
        else:
            weight.data += noise * 0.3


def write(folder, variant="llama", dtype=torch.float32, shard="1GB", template=TEMPLATE, **changes):
    family, settings = VARIANTS[variant]
    settings = {k: v for k, v in (SHAPE | settings | changes).items() if v is not None}
    config = transformers.AutoConfig.for_model(family, **json.loads(json.dumps(settings)))
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    randomise(model)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    _tokenizer().save(str(folder / "tokenizer.json"))
    described = {"eos_token": "<|im_end|>", "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(
        json.dumps(described | {"chat_template": template})
    )
    return folder


def copy(source, target):
    return Path(shutil.copytree(source, target))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def reference(name):
    return transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager"
    )


@torch.no_grad()
def reference_logprobs(model, ids, size=VOCABULARY):
    return model(torch.tensor([ids])).logits[0, :, :size].log_softmax(-1).numpy()


def all_logits(model, ids, cache=None):
    return np.concatenate([r[LOGITS] for r in (cache or model.new_cache()).passes(ids, 0)])


def log_softmax(logits, size=VOCABULARY):
    return torch.from_numpy(logits[..., :size]).log_softmax(-1).numpy()


def divergence(expected, actual):
    return float((np.exp(expected) * (expected - actual)).sum(-1).mean())


def random_ids(count, seed=0):
    return np.random.default_rng(seed).integers(3, VOCABULARY, count).tolist()
