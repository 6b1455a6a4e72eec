"""The architecture, and where the parameters and the cache's memory go."""

from collections import Counter
from collections.abc import Iterable

from rich.text import Text

from glasschat.engine.options import ModelInfo
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.graphs import Bar, bar_chart, percent_tick
from glasschat.tui.drawing.layout import side_by_side, wrapped
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.text import one_line, percent, plural, size_label
from glasschat.weights.encoders.spec import EncoderDecoderSpec
from glasschat.weights.layers import Attention, DeltaNet, Mixer, ShortConvolution
from glasschat.weights.spec import ModelSpec

NAME_WIDTH = 15
PART_NAMES = {
    "embedding": "token embeddings",
    "positions": "position embeddings",
    "qkv": "attention: query, key, value",
    "attention_out": "attention: output",
    "mlp_in": "feed-forward: in",
    "mlp_out": "feed-forward: out",
    "sinks": "attention: sinks",
    "delta_in": "DeltaNet: in",
    "delta_out": "DeltaNet: out",
    **dict.fromkeys(["delta_rates", "step_offset", "decay_rate"], "DeltaNet: rates"),
    **dict.fromkeys(["convolution", "convolution_in", "convolution_out"], "convolutions"),
    "experts_in": "experts: in",
    "experts_out": "experts: out",
    **dict.fromkeys(["router", "shared_gate", "expert_scales"], "routers"),
    "layer_embedding": "per-layer embeddings",
    **dict.fromkeys(["layer_projection", "embedding_gate", "embedding_out"], "per-layer inputs"),
    "head": "output head",
    **dict.fromkeys(["head_in", "head_bias"], "output head"),
    **dict.fromkeys(["cross_query", "cross_kv", "cross_out"], "cross-attention"),
    "position_bias": "position biases",
    "token_types": "token type embeddings",
    **dict.fromkeys(["norms", "output_scale"], "norms"),
}


def _each_kind(descriptions: Iterable[str], layers: int) -> str:
    """Each different one, with its number of layers unless it is in all."""
    counts = Counter(descriptions).items()
    kinds = [text if n == layers else f"{text}, in {plural(n, 'layer')}" for text, n in counts]
    return "; ".join(kinds)


def _mixer(mixer: Mixer) -> str:
    match mixer:
        case Attention():
            keys = plural(mixer.kv_heads, "key head")
            keys += "" if mixer.cache_of is None else " of an earlier layer"
            return f"{plural(mixer.heads, 'head')} of {mixer.head_width}, sharing {keys}"
        case DeltaNet():
            return f"gated DeltaNet, {plural(mixer.value_heads, 'head')}"
        case ShortConvolution():
            return f"convolution over {plural(mixer.kernel_size, 'token')}"


def _layer_facts(spec: ModelSpec) -> dict[str, str]:
    count = len(spec.layers)
    attention = spec.attention_layers
    windows = [mixer.window for mixer in attention.values() if mixer.window]
    recurrent = [layer.mixer for n, layer in enumerate(spec.layers) if n not in attention]
    dense = [
        f"{block.width:,} wide, {'gated ' if block.gated else ''}{spec.activation}"
        for layer in spec.layers
        if (block := layer.dense)
    ]
    experts = [
        f"{block.chosen} of {block.count} for each token, {block.width:,} wide"
        for block in spec.expert_layers.values()
    ]
    facts = {
        "attention": _each_kind(map(_mixer, attention.values()), count),
        "sliding window": (
            f"{windows[0]:,} tokens in {plural(len(windows), 'layer')}" if windows else "none"
        ),
        "recurrent": _each_kind(map(_mixer, recurrent), count),
        "feed-forward": _each_kind(dense, count),
        "experts": _each_kind(experts, count),
    }
    return {name: fact for name, fact in facts.items() if fact}


def _positions(spec: ModelSpec) -> str:
    if spec.learned_positions:
        return "learned"
    if spec.kind != "decoder":
        return "a learned bias on each score, by distance"
    return "rotary" if any(m.rotary for m in spec.attention_layers.values()) else "none"


def model_facts(info: ModelInfo, spec: ModelSpec, tokens: int) -> dict[str, str]:
    drafting = f", with {info.draft} drafting" if info.draft else ""
    tied = ", the head shares their embeddings" if spec.tied_head else ""
    per_token = info.cache_bytes_per_token
    facts = {
        "family": spec.family if spec.kind == "decoder" else f"{spec.family}, an {spec.kind}",
        "running as": f"{info.precision} on {info.backend}{drafting}",
        "layers": f"{len(spec.layers)}, each {spec.width:,} wide",
        **_layer_facts(spec),
        "positions": _positions(spec),
        "norm": "RMS norm" if spec.norm == "rms" else "layer norm",
        "vocabulary": f"{spec.vocab_size:,} tokens{tied}",
        "context": f"{info.context:,} tokens, of at most {spec.max_context:,}",
        "cache now": (
            f"{size_label(tokens * per_token)} for {plural(tokens, 'token')}, "
            f"{per_token / 1000:,.0f} kB each"
        ),
        "cache when full": size_label(info.context * per_token),
    }
    if isinstance(spec, EncoderDecoderSpec):
        facts["layers"] = (
            f"{len(spec.encoder.layers)} in the encoder and {len(spec.layers)} in the decoder, "
            f"each {spec.width:,} wide"
        )
        facts["context"] += f", with up to {spec.encoder.max_context:,} in the source"
    if spec.kind == "encoder":  # it keeps nothing from one text to the next
        del facts["cache now"], facts["cache when full"]
    if info.state_bytes:
        facts["state"] = f"{size_label(info.state_bytes)} for each snapshot of the recurrent layers"
    return facts


def model_lines(info: ModelInfo, spec: ModelSpec, tokens: int, canvas: Canvas) -> list[Text]:
    lines = canvas.prose(one_line(info.name), BOLD)
    for name, fact in model_facts(info, spec, tokens).items():
        value = wrapped(one_line(fact), canvas.width - NAME_WIDTH - 3)
        lines += side_by_side([canvas.muted(name)], value, NAME_WIDTH)
    bars = []
    counts: Counter[str] = Counter()
    for part, count in spec.parameters_by_part().items():
        counts[PART_NAMES[part]] += count
    total = counts.total()
    for name, count in counts.items():
        bars.append(Bar(count / total, percent(count / total), name, f"{count:,}"))
    active = f", {spec.active_parameters:,} for each token" if spec.expert_layers else ""
    lines += [Text(), Text.assemble((f"{total:,} parameters{active}", BOLD))]
    return lines + bar_chart(bars, canvas.without(lines), percent_tick)
