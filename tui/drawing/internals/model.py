"""The architecture, and where the parameters and the cache's memory go."""

from rich.text import Text

from glasschat.engine.options import ModelInfo
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.charts import side_by_side, wrapped
from glasschat.tui.drawing.graphs import Bar, bar_chart, percent_tick
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.drawing.text import one_line, percent, plural, size_label
from glasschat.weights.spec import ModelSpec

NAME_WIDTH = 15
PART_NAMES = {
    "embedding": "token embeddings",
    "positions": "position embeddings",
    "qkv": "attention: query, key, value",
    "attention_out": "attention: output",
    "mlp_in": "feed-forward: in",
    "mlp_out": "feed-forward: out",
    "head": "output head",
    "norms": "norms",
}


def _facts(info: ModelInfo, spec: ModelSpec, tokens: int) -> dict[str, str]:
    mixer = spec.attention_layers[0]
    dense = spec.layers[0].dense
    assert dense is not None
    windows = [mixer.window for mixer in spec.attention_layers.values() if mixer.window]
    window = f"{windows[0]:,} tokens in {plural(len(windows), 'layer')}" if windows else "none"
    drafting = f", with {info.draft} drafting" if info.draft else ""
    activation = f"gated {spec.activation}" if dense.gated else spec.activation
    tied = ", the head shares their embeddings" if spec.tied_head else ""
    per_token = info.cache_bytes_per_token
    return {
        "family": spec.family,
        "running as": f"{info.precision} on {info.backend}{drafting}",
        "layers": f"{len(spec.layers)}, each {spec.width:,} wide",
        "attention": (
            f"{plural(spec.heads, 'head')} of {mixer.head_width}, sharing "
            f"{plural(mixer.kv_heads, 'key head')}"
        ),
        "sliding window": window,
        "feed-forward": f"{dense.width:,} wide, {activation}",
        "positions": "learned" if spec.learned_positions else "rotary",
        "norm": "RMS norm" if spec.norm == "rms" else "layer norm",
        "vocabulary": f"{spec.vocab_size:,} tokens{tied}",
        "context": f"{info.context:,} tokens, of at most {spec.max_context:,}",
        "cache now": (
            f"{size_label(tokens * per_token)} for {plural(tokens, 'token')}, "
            f"{per_token / 1000:,.0f} kB each"
        ),
        "cache when full": size_label(info.context * per_token),
    }


def model_lines(info: ModelInfo, spec: ModelSpec, tokens: int, canvas: Canvas) -> list[Text]:
    lines = canvas.prose(one_line(info.name), BOLD)
    for name, fact in _facts(info, spec, tokens).items():
        value = wrapped(one_line(fact), canvas.width - NAME_WIDTH - 3)
        lines += side_by_side([canvas.muted(name)], value, NAME_WIDTH)
    bars = []
    for part, count in spec.parameters_by_part().items():
        share = count / spec.parameters
        bars.append(Bar(share, percent(share), PART_NAMES[part], f"{count:,}"))
    lines += [Text(), Text.assemble((f"{spec.parameters:,} parameters", BOLD))]
    return lines + bar_chart(bars, canvas.without(lines), percent_tick)
