"""From a GGUF header to a `ModelSpec`. Each key is computed, known to be harmless, or refused."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from glasschat.weights.architecture.config import Config
from glasschat.weights.architecture.describe import MAX_HEAD_WIDTH, MAX_LAYERS
from glasschat.weights.architecture.families import FAMILIES
from glasschat.weights.architecture.rotary import TRAINED, divided, read_rotary
from glasschat.weights.common.errors import CheckpointError
from glasschat.weights.formats.gguf_header import Header, Keys
from glasschat.weights.layers import Activation, Attention, Dense, LayerSpec, Rotary
from glasschat.weights.spec import ModelSpec
from glasschat.weights.tensors import Tensor


class Architecture(NamedTuple):
    family: str
    activation: Activation = "silu"
    window: int = 0  # where the file gives none
    period: int | None = None  # every nth layer has no window; 0: all have one; None: none has
    deepest: int = 0  # the layers of the 27B model, which scales attention by width ÷ heads


ARCHITECTURES = {
    "llama": Architecture("llama"),
    "qwen2": Architecture("qwen2"),
    "qwen3": Architecture("qwen3"),
    "gemma2": Architecture("gemma2", "gelu_tanh", window=4096, period=2, deepest=46),
    "gemma3": Architecture("gemma3_text", "gelu_tanh", period=6, deepest=62),
    "phi3": Architecture("phi3", period=0),
    "smollm3": Architecture("smollm3"),
    "gpt2": Architecture("gpt2", "gelu_tanh"),
    "gptneox": Architecture("gpt_neox", "gelu"),
}
SMOLLM3_UNROTATED_EVERY = 4
ROPE_TENSORS = ("rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight")
# Beginnings of keys that do not change a text model's result.
HARMLESS = (
    "vocab_size",
    "tensor_data_layout",
    "use_parallel_residual",  # only GPT-NeoX has the choice; Qwen 1.5's files carry it by mistake
    "attention.head_dim",
    "attention.layer_norm_",  # the other kind of norm's
    "rope.scaling.finetuned",
    # Converters write this for `attn_factor`, which transformers ignores. llama.cpp ignores it too.
    "rope.scaling.yarn_attn_factor",
    "vision.",
    "mm.",
)
ANOTHER_MODEL = "Use another model."


def describe_gguf(header: Header, stored: Mapping[str, Tensor]) -> ModelSpec:
    architecture = Keys(header).choice("general.architecture", ARCHITECTURES)
    family = FAMILIES[architecture.family]
    keys = Keys(header, f"{header.fields['general.architecture']}.")
    if keys.get("pooling_type", 0) not in (0, -1):
        raise keys.unsupported("pooling_type", "It is an embedding model: use one that writes.")
    keys.require("attention.causal", True)
    keys.require("expert_count", 0)

    width = keys.size("embedding_length")
    heads = _uniform(keys, "attention.head_count")
    kv_heads = _uniform(keys, "attention.head_count_kv", heads)
    if heads % kv_heads:
        raise keys.invalid("attention.head_count_kv", "a divisor of the number of heads")
    head_width = keys.size("attention.key_length", width // heads, most=MAX_HEAD_WIDTH)
    keys.require("attention.value_length", head_width)
    context = keys.size("context_length")
    trained = _optional_size(keys, "rope.scaling.original_context_length") or context
    deepest = keys.size("block_count", most=MAX_LAYERS) == architecture.deepest
    attention = Attention(
        heads,
        kv_heads,
        head_width,
        scale=(width // heads if deepest else head_width) ** -0.5,
        qkv_bias=_has_bias(stored, "attn_qkv", "attn_q"),
        out_bias=_has_bias(stored, "attn_output"),
        query_key_norm=family.attention_traits.get("query_key_norm"),
    )
    if architecture.family == "gemma2":
        attention = replace(attention, cap=_optional_number(keys, "attn_logit_softcapping", 50))
    dense = Dense(
        _uniform(keys, "feed_forward_length"),
        gated=family.dense_traits.get("gated", True),
        bias=_has_bias(stored, "ffn_down"),
    )
    mixers = _mixers(keys, architecture, stored, attention, trained)
    epsilon = "epsilon" if family.traits.get("norm") == "layer" else "rms_epsilon"
    spec = ModelSpec(
        family=architecture.family,
        vocab_size=stored["token_embd.weight"].shape[0],
        width=width,
        layers=tuple(LayerSpec(mixer, dense) for mixer in mixers),
        max_context=context,
        norm_epsilon=keys.number(f"attention.layer_norm_{epsilon}"),
        activation=architecture.activation,
        tied_head="output.weight" not in stored,
        embedding_scale=width**0.5 if family.scaled_embedding else 1.0,
        long_context_from=trained if "rope_factors_long.weight" in stored else None,
    )
    spec = replace(replace(spec, **family.traits), norm_offset=0.0)  # the file's norms include it
    spec = _with_family_keys(spec, keys)
    _refuse_unread(keys)
    return spec


def _optional_size(keys: Keys, key: str, default: int = 0) -> int | None:
    """GGUF writes 0 for "none"."""
    return keys.size(key, default) if keys.get(key, default) else None


def _optional_number(keys: Keys, key: str, default: float = 0) -> float | None:
    return keys.number(key, default) if keys.get(key, default) else None


def _uniform(keys: Keys, key: str, default: int | None = None) -> int:
    """A size that a file may give once, or for each layer."""
    sizes = keys.get(key)
    if not isinstance(sizes, list):
        return keys.size(key, default)
    if not sizes or any(size != sizes[0] for size in sizes):
        raise keys.unsupported(key, "Use a model whose layers are all alike.")
    if type(sizes[0]) is not int or sizes[0] < 1:
        raise keys.invalid(key, "a list of positive whole numbers")
    return sizes[0]


def _has_bias(stored: Mapping[str, Tensor], *parts: str) -> bool:
    return any(f"blk.0.{part}.bias" in stored for part in parts)


def _with_family_keys(spec: ModelSpec, keys: Keys) -> ModelSpec:
    if spec.family == "gemma2":
        return replace(spec, logit_cap=_optional_number(keys, "final_logit_softcapping", 30))
    if spec.family == "gemma3_text":
        keys.get("attn_logit_softcapping")  # a leftover of Gemma 2, which no engine applies
        return replace(spec, logit_cap=_optional_number(keys, "final_logit_softcapping"))
    if spec.family == "gpt_neox":
        return replace(spec, parallel_block=bool(keys.get("use_parallel_residual", True)))
    return spec


def _refuse_unread(keys: Keys) -> None:
    for key in sorted(keys.unread):
        if keys.get(key) and not key.startswith(HARMLESS):
            raise keys.unsupported(key, ANOTHER_MODEL)


def _mixers(
    keys: Keys,
    architecture: Architecture,
    stored: Mapping[str, Tensor],
    attention: Attention,
    trained: int,
) -> list[Attention]:
    head_width = attention.head_width
    count = keys.size("block_count", most=MAX_LAYERS)
    family = architecture.family
    if family == "gpt2":
        return [attention] * count
    rope = _rope_settings(keys, head_width, trained)
    sliding_rope = rope
    if family == "gemma2":
        sliding_rope = rope | {"rope_theta": keys.number("rope.freq_base_swa", rope["rope_theta"])}
    if family == "gemma3_text":  # its sliding layers are never stretched
        theta = keys.number("rope.freq_base_swa", 10_000)
        sliding_rope = rope | {"rope_type": "default", "rope_theta": theta}
    full = _rotary(keys, Config(rope), stored, head_width)
    sliding = _rotary(keys, Config(sliding_rope), stored, head_width)
    mixers = []
    for number, window in enumerate(_windows(keys, architecture, count), 1):
        if family == "smollm3" and number % SMOLLM3_UNROTATED_EVERY == 0:
            mixers.append(attention)
        else:
            mixers.append(replace(attention, rotary=sliding if window else full, window=window))
    return mixers


def _windows(keys: Keys, architecture: Architecture, count: int) -> list[int | None]:
    window = _optional_size(keys, "attention.sliding_window", architecture.window)
    if architecture.period is None:
        if window and window < keys.size("context_length"):
            raise keys.unsupported("attention.sliding_window", ANOTHER_MODEL)
        return [None] * count
    key = "attention.sliding_window_pattern"
    if isinstance(keys.get(key), list):
        return [window if slides else None for slides in keys.items(key, count)]
    period = _optional_size(keys, key, architecture.period)
    return [None if period and (n + 1) % period == 0 else window for n in range(count)]


def _rope_settings(keys: Keys, head_width: int, trained: int) -> dict[str, Any]:
    """Under the names that a config gives them."""
    rotated = keys.size("rope.dimension_count", head_width, most=head_width)
    if rotated % 2:
        raise keys.invalid("rope.dimension_count", "even")
    # LongRoPE's and llama3's stretching come as tensors, and apply on top of these.
    kinds = {"none": "default", "linear": "linear", "yarn": "yarn", "longrope": "linear"}
    older_factor = _optional_number(keys, "rope.scale_linear")
    if keys.get("rope.scaling.yarn_ext_factor", 1) not in (1, -1):
        raise keys.unsupported("rope.scaling.yarn_ext_factor", ANOTHER_MODEL)
    theta = keys.number("rope.freq_base", 10_000)
    if theta <= 1:
        raise keys.invalid("rope.freq_base", "above 1")
    return {
        "rope_type": keys.choice("rope.scaling.type", kinds, "linear"),
        "rope_theta": theta,
        "factor": _optional_number(keys, "rope.scaling.factor") or older_factor or 1,
        "beta_fast": _optional_number(keys, "rope.scaling.yarn_beta_fast"),
        "beta_slow": _optional_number(keys, "rope.scaling.yarn_beta_slow"),
        "truncate": keys.get("rope.scaling.yarn_truncate"),
        "partial_rotary_factor": (rotated + 0.5) / head_width,  # it is rounded down
        "max_position_embeddings": keys.size("context_length"),
        TRAINED: trained,
    }


def _rotary(keys: Keys, rope: Config, stored: Mapping[str, Tensor], head_width: int) -> Rotary:
    rotary = read_rotary(rope, head_width)
    amplitude = rotary.amplitude * keys.number("rope.scaling.attn_factor", 1)

    def divided_by(name: str) -> tuple[float, ...]:
        tensor = stored.get(name)
        pairs = len(rotary.frequencies)
        if tensor is None or tensor.shape != (pairs,) or not (tensor.floats() > 0).all():
            raise CheckpointError(
                f"{keys.path} stretches its context, but lacks {pairs} positive numbers in "
                f"{name}. Use another GGUF file of the model."
            )
        return divided(rotary.frequencies, tensor.floats().tolist())

    always, short, long = ROPE_TENSORS
    if short in stored or long in stored or keys.get("rope.scaling.type") == "longrope":
        if always in stored:
            raise CheckpointError(
                f"{keys.path} has {always} as well as LongRoPE, which is not supported. "
                + ANOTHER_MODEL
            )
        return Rotary(divided_by(short), amplitude, divided_by(long))
    return Rotary(divided_by(always) if always in stored else rotary.frequencies, amplitude)
