"""What to train: the settings of each kind of run."""

from dataclasses import asdict, dataclass
from typing import Any

from glasschat.weights.common.errors import UsageError

HEAD_WIDTH = 32
MAX_CORPUS_BYTES = 64 << 20
RANGES = {
    "steps": (1, 10**7),
    "vocab_size": (257, 65536),
    "width": (HEAD_WIDTH, 1024),
    "layers": (1, 24),
    "rank": (1, 256),
    "batch": (1, 256),
    "learning_rate": (1e-6, 1),
    "seed": (0, 2**32),
}


def _check_ranges(settings: dict[str, Any], longest_context: int) -> None:
    for name, (low, high) in (RANGES | {"context": (8, longest_context)}).items():
        if settings.get(name) is not None and not low <= settings[name] <= high:
            raise UsageError(f"{name.replace('_', '-')} must be from {low:,} to {high:,}.")


@dataclass(frozen=True)
class Recipe:
    """For a new model. Its fields, in this order, are part of every saved state."""

    steps: int = 1500
    vocab_size: int = 2048
    width: int = 128
    layers: int = 4
    context: int = 128
    batch: int = 16
    learning_rate: float = 3e-3
    seed: int = 0

    def __post_init__(self) -> None:
        _check_ranges(asdict(self), longest_context=2048)
        if self.width % HEAD_WIDTH:
            raise UsageError(f"width must be a multiple of {HEAD_WIDTH}.")

    def config(self, vocab_size: int) -> dict[str, Any]:
        return {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": vocab_size,
            "hidden_size": self.width,
            "intermediate_size": 3 * self.width,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.width // HEAD_WIDTH,
            "max_position_embeddings": self.context,
            "rms_norm_eps": 1e-5,
            "rope_theta": 10_000,
            "tie_word_embeddings": True,
            "bos_token_id": 0,
            "eos_token_id": 0,
            "dtype": "float32",
        }


@dataclass(frozen=True)
class AdapterRecipe:
    """For a LoRA adapter. What is None follows from the data."""

    steps: int | None = None
    rank: int = 16
    context: int | None = None
    batch: int = 4
    learning_rate: float = 5e-4
    seed: int = 0

    def __post_init__(self) -> None:
        _check_ranges(asdict(self), longest_context=32768)
