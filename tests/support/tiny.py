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
    "qwen2-yarn": ("qwen2", {"rope_parameters": STRETCHED | {"rope_type": "yarn", "factor": 16.0}}),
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


def write(folder, variant="llama", dtype=torch.float32, shard="1GB", template=TEMPLATE, **changes):
    """The weights are large, and no norm is near 1 nor any bias near 0: a wrong detail shows."""
    family, settings = VARIANTS[variant]
    settings = {k: v for k, v in (SHAPE | settings | changes).items() if v is not None}
    config = transformers.AutoConfig.for_model(family, **json.loads(json.dumps(settings)))
    model = transformers.AutoModelForCausalLM.from_config(config)
    random = np.random.default_rng(0)
    for name, weight in model.named_parameters():
        noise = torch.from_numpy(random.normal(size=weight.shape)).float()
        if weight.ndim == 2:
            weight.data = (
                noise * (2 if "embed" in name or "wte" in name else 1.2) / config.hidden_size**0.5
            )
        else:
            weight.data += noise * 0.3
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
