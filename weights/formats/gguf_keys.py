"""The keys that describe a GGUF model. Each is computed, known to be harmless, or refused."""

from typing import Any

from glasschat.weights.architecture.blocks import MAX_LAYERS
from glasschat.weights.architecture.config import MAX_SIZE
from glasschat.weights.formats.gguf_architectures import ARCHITECTURES, OPTIONAL_KEYS
from glasschat.weights.formats.gguf_header import Header, Keys

ANOTHER_MODEL = "Use another model."
ANOTHER_FILE = "Use another GGUF file of the model."
# Beginnings of keys that do not change a text model's result, unless its architecture names them.
HARMLESS = (
    "vocab_size",
    "tensor_data_layout",
    "use_parallel_residual",  # only GPT-NeoX has the choice; Qwen 1.5's files carry it by mistake
    "attention.head_dim",
    "rope.scaling.finetuned",
    # Converters write this for `attn_factor`, which transformers ignores. llama.cpp ignores it too.
    "rope.scaling.yarn_attn_factor",
    "vision.",
    "vision_",
    "image_token_",
    "spatial_merge_size",
    "audio.",
    "mm.",
)


class ModelKeys(Keys):
    """Those under the architecture's name, with its defaults, and without those that it ignores."""

    def __init__(self, header: Header) -> None:
        self.architecture = Keys(header).choice("general.architecture", ARCHITECTURES)
        super().__init__(header, f"{header.fields['general.architecture']}.")
        own = self.architecture.keys
        harmless = HARMLESS + self.architecture.ignored
        kept = {}
        for key, value in self.values.items():
            if key not in own and key.startswith(harmless):
                continue
            if key in own or key not in OPTIONAL_KEYS:
                kept[key] = value
            elif value:
                raise self.unsupported(key, ANOTHER_MODEL)
        self.values = {**own, **kept}
        self.unread = set(kept)

    @property
    def layer_count(self) -> int:
        """Without the last ones, which only guess further tokens."""
        blocks = self.size("block_count", most=MAX_LAYERS)
        return blocks - (self.optional_size("nextn_predict_layers", most=blocks - 1) or 0)

    def optional_size(self, key: str, **limits: int) -> int | None:
        """GGUF writes 0 for "none"."""
        return self.size(key, **limits) if self.get(key) else None

    def optional_number(self, key: str) -> float | None:
        return self.number(key) if self.get(key) else None

    def key_for(self, key: str, *, sliding: bool) -> str:
        """The key, or its twin for sliding layers where there is one."""
        twin = f"{key}_swa"
        self.unread -= {key, twin}
        return twin if sliding and self.get(twin) else key

    def of_layer(self, key: str, layer: int, default: Any = None) -> Any:
        """A value that a file may give once, or for each layer."""
        value = self.get(key, default)
        return self.items(key, self.layer_count)[layer] if isinstance(value, list) else value

    def size_of_layer(self, key: str, layer: int, default: int | None = None) -> int:
        size = self.of_layer(key, layer, default)
        if type(size) is not int or not 0 < size <= MAX_SIZE:
            raise self.invalid(key, "a positive whole number, or one for each layer")
        return size

    def refuse_unread(self, spare: set[str]) -> None:
        for key in sorted(self.unread - spare):
            if self.get(key):
                raise self.unsupported(key, ANOTHER_MODEL)
