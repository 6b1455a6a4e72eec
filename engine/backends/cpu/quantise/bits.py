"""How finely each matrix is rounded when a model is converted."""

from glasschat.weights.spec import EXPERT_MATRICES, ModelSpec, part_of

USUAL_BITS = {"q8": 8, "q4": 5}
# In a model with experts, the other matrices are few, and every token goes through them.
BITS_BESIDE_EXPERTS = {"q8": 8, "q4": 6}
BITS = {
    # The largest matrices, which widen, suffer least from rounding.
    "mlp_in": {"q8": 7, "q4": 4},
    "experts_in": {"q8": 8, "q4": 4},  # 7 bits would leave q8 barely ahead of Q8_0
    "experts_out": USUAL_BITS,
    "head": {"q8": 8, "q4": 6},
    # These are too small to save much on.
    "layer_projection": {"q8": 8, "q4": 8},
    "embedding_gate": {"q8": 8, "q4": 8},
    "embedding_out": {"q8": 8, "q4": 8},
}
# Experts have short rows, so each wide column costs more, and further ones gain little.
WIDE_IN_EXPERTS = 8
LARGE_VOCABULARY = 100_000


def _head_is_bulky(spec: ModelSpec) -> bool:
    """In a small model with a large vocabulary, one more bit costs much and gains little."""
    share = spec.vocab_size * spec.width / spec.parameters
    return spec.vocab_size >= LARGE_VOCABULARY and share > 0.25


def bits_of(spec: ModelSpec, name: str, precision: str) -> int:
    if name == "head" and _head_is_bulky(spec):
        return USUAL_BITS[precision]
    has_experts = any(layer.experts for layer in spec.layers)
    usual = BITS_BESIDE_EXPERTS if has_experts else USUAL_BITS
    return BITS.get(part_of(name), usual)[precision]


def wide_columns_of(name: str, columns: int) -> int:
    """How many columns stay in float16: an even number, and at most half."""
    wanted = 16 if columns < 768 else 32
    if part_of(name) in EXPERT_MATRICES:
        wanted = WIDE_IN_EXPERTS
    return min(wanted, columns // 4 * 2)
