"""What to train, and what is reported along the way."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from glasschat.weights.common.errors import UsageError

HEAD_WIDTH = 32
MAX_CORPUS_BYTES = 64 << 20


@dataclass(frozen=True)
class Recipe:
    steps: int = 1500
    vocab_size: int = 2048
    width: int = 128
    layers: int = 4
    context: int = 128
    batch: int = 16
    learning_rate: float = 3e-3
    seed: int = 0

    def __post_init__(self) -> None:
        ranges = {
            "steps": (1, 10**7),
            "vocab_size": (257, 65536),
            "width": (HEAD_WIDTH, 1024),
            "layers": (1, 24),
            "context": (8, 2048),
            "batch": (1, 256),
            "learning_rate": (1e-6, 1),
            "seed": (0, 2**32),
        }
        for name, (low, high) in ranges.items():
            if not low <= getattr(self, name) <= high:
                raise UsageError(f"{name.replace('_', '-')} must be from {low:,} to {high:,}.")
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


class Checkup(NamedTuple):
    step: int
    training_loss: float
    held_out_loss: float
    sample: str
