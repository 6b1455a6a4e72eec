"""How finely each matrix is rounded when a model is converted."""

from glasschat.weights.spec import EXPERT_MATRICES, ModelSpec, layer_of, part_of

USUAL_BITS = {"q8": 7, "q4": 4}
# In a model with experts, the other matrices are few, and every token goes through them.
BITS_BESIDE_EXPERTS = {"q8": 7, "q4": 5}
BITS = {
    # The largest matrices, which widen, suffer least from rounding.
    "mlp_in": {"q8": 6, "q4": 4},
    "experts_in": USUAL_BITS,
    "experts_out": USUAL_BITS,
    "head": {"q8": 7, "q4": 5},
    # These are too small to save much on.
    "layer_projection": {"q8": 7, "q4": 7},
    "embedding_gate": {"q8": 7, "q4": 7},
    "embedding_out": {"q8": 7, "q4": 7},
}
WIDE_COLUMNS = {"q8": 24, "q4": 16}  # in a row of the usual length
# Experts have short rows, so each wide column costs more, and further ones gain little.
WIDE_IN_EXPERTS = 8
LARGE_VOCABULARY = 100_000


def _head_is_bulky(spec: ModelSpec) -> bool:
    """In a small model with a large vocabulary, bits cost much in the head and little elsewhere."""
    share = spec.vocab_size * spec.width / spec.parameters
    return spec.vocab_size >= LARGE_VOCABULARY and share > 0.25


def _is_late(spec: ModelSpec, name: str) -> bool:
    """An error in the last layers has little after it to put it right."""
    return 3 * layer_of(name) >= 2 * len(spec.layers)


def bits_of(spec: ModelSpec, name: str, precision: str) -> int:
    part = part_of(name)
    if part in ("head", "mlp_in") and _head_is_bulky(spec):
        return USUAL_BITS[precision]
    if part == "mlp_in" and _is_late(spec, name):
        return USUAL_BITS[precision]
    usual = BITS_BESIDE_EXPERTS if spec.expert_layers else USUAL_BITS
    return BITS.get(part, usual)[precision]


def wide_columns_of(name: str, columns: int, precision: str) -> int:
    """How many columns stay in float16: an even number, and at most half."""
    if part_of(name) in EXPERT_MATRICES:
        wanted = WIDE_IN_EXPERTS
    elif columns < 768:
        wanted = 16
    elif columns < 4096:
        wanted = WIDE_COLUMNS[precision]
    else:
        wanted = 32
    return min(wanted, columns // 4 * 2)
