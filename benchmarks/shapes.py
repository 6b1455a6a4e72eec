"""Each family's real layer shapes, with random weights: does any fall off the fast path?"""

import math
import tempfile
import time
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models

from benchmarks.app import fresh_home
from benchmarks.bandwidth import read_bandwidth
from benchmarks.common import THREADS, heading, row
from glasschat.engine import Sampling, load
from glasschat.engine.footprint import footprint
from glasschat.engine.speed import measure_speed

# family, width, feed-forward, heads, key heads, head width, layers (fewer than the real model's)
SHAPES = {
    "Llama 3.2 1B": ("llama", 2048, 8192, 32, 8, 64, 3),
    "Mistral 7B": ("mistral", 4096, 14336, 32, 8, 128, 1),
    "Qwen2.5 0.5B": ("qwen2", 896, 4864, 14, 2, 64, 8),
    "Qwen3 0.6B": ("qwen3", 1024, 3072, 16, 8, 128, 8),
    "Gemma 2 2B": ("gemma2", 2304, 9216, 8, 4, 256, 2),
    "Gemma 3 1B": ("gemma3_text", 1152, 6912, 4, 1, 256, 6),
    "Phi-3 mini": ("phi3", 3072, 8192, 32, 32, 96, 2),
    "SmolLM3 3B": ("smollm3", 2048, 11008, 16, 4, 128, 2),
    "Pythia 2.8B": ("gpt_neox", 2560, 10240, 32, 32, 80, 2),
    "GPT-2": ("gpt2", 768, 3072, 12, 12, 64, 12),
    "odd widths": ("llama", 1000, 2730, 10, 5, 100, 12),
}
SCORED = 384
EVERY_STAGE = Sampling(
    top_k=0,
    top_p=0.95,
    min_p=0.001,
    typical_p=0.95,
    xtc_probability=0.5,
    repeat_penalty=1.1,
    presence_penalty=0.1,
    frequency_penalty=0.1,
    dry_multiplier=0.8,
    logit_bias=("#5=1",),
    ban=("#6",),
)


def write(folder: Path, shape: tuple, vocabulary: int) -> Path:
    family, *sizes = shape
    names = (
        "hidden_size intermediate_size num_attention_heads num_key_value_heads head_dim "
        "num_hidden_layers"
    )
    settings = dict(zip(names.split(), sizes, strict=True)) | dict.fromkeys(
        ("pad_token_id", "bos_token_id", "eos_token_id"), 0
    )
    config = transformers.AutoConfig.for_model(
        family, vocab_size=vocabulary, initializer_range=0.1, **settings
    )
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(
        folder
    )
    tokenizer = Tokenizer(
        models.BPE({chr(n if n < 128 else n + 0x10000): n for n in range(vocabulary)}, [])
    )
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def measure(
    name: str,
    shape: tuple,
    vocabulary: int = 8192,
    threads: int = THREADS,
    sampling: Sampling | None = None,
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = load(
            write(Path(folder), shape, vocabulary), precision="q8", threads=threads, draft="off"
        )
        decode = max(measure_speed(model, 0, 64, sampling=sampling)[1] for _ in range(3))
        read = footprint(model.checkpoint, "q8", 32)
        share = decode * read / read_bandwidth(read, threads)
        # With logits for every token, or a prompt would skip most of its last layer.
        started = time.perf_counter()
        list(model.new_cache().passes(list(range(SCORED)), 0))
        products = SCORED * sum(map(math.prod, model.info.spec.matrix_shapes().values()))
        rate = products / (time.perf_counter() - started) / threads
        row(name, f"{decode:,.0f}", f"{share:.0%}", f"{rate / 1e9:.0f}")


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    heading(
        "shape, at q8",
        "decode, tokens a second",
        "share of read bandwidth",
        "scoring, billion products a second a thread",
    )
    with fresh_home(share_caches=False):
        for label, sizes in SHAPES.items():
            measure(label, sizes)
        measure("Qwen2.5 0.5B, one thread", SHAPES["Qwen2.5 0.5B"], threads=1)
        measure("Qwen2.5 0.5B, 151,936 tokens", SHAPES["Qwen2.5 0.5B"], 151_936)
        measure(
            "the same, every sampler stage on",
            SHAPES["Qwen2.5 0.5B"],
            151_936,
            sampling=EVERY_STAGE,
        )
