"""The commands about what a model is made of, and a token's way through it."""

import math
from typing import Any

import click
lazy from rich.text import Text

from glasschat.engine.kinds import ANY_KIND
from glasschat.engine.steps import Token
from glasschat.tui.commands.inspect.common import (
    View,
    head_options,
    layer_and_head,
    result_options,
    view_options,
)
from glasschat.tui.commands.output import candidate_json, progress
from glasschat.weights.common.errors import UsageError
lazy from glasschat.engine.inspection.attention import check_range
lazy from glasschat.engine.inspection.experts import experts_used
lazy from glasschat.engine.inspection.results import first_walked_layer
lazy from glasschat.tui.drawing.canvas import Canvas
lazy from glasschat.tui.drawing.internals.experts import experts_by_layer, experts_by_token
lazy from glasschat.tui.drawing.internals.model import model_facts, model_lines
lazy from glasschat.tui.drawing.walk.journey import Journey
lazy from glasschat.tui.drawing.walk.page import stop_lines
lazy from glasschat.tui.drawing.walk.stops import STOPS

STOP_ROWS = 20


@click.command()
@click.option("--layer", type=int, metavar="L", help="Show every token in this layer, from 0.")
@view_options
def experts(layer: int | None, **flags: Any) -> None:
    """Show which experts the last token of TEXT used in each layer."""
    view = View(flags)
    ids = view.inspector.ids
    layers = view.model.checkpoint.spec.expert_layers
    if layers and layer is not None and layer not in layers:
        raise UsageError(f"Layer {layer} has no experts. Choose one of {list(layers)}.")
    only_last = layer is None and not view.as_json
    used = experts_used(view.model, ids, len(ids) - 1 if only_last else 0, progress)
    count = max(block.count for block in layers.values())

    def draw(canvas: Canvas) -> list[Text]:
        if layer is None:
            return experts_by_layer(used[-1], count, canvas)
        return experts_by_token(used, view.pieces, 0, layer, count, canvas)

    view.present(
        draw,
        (
            {"position": n, "id": ids[n], "layer": k, "experts": [c._asdict() for c in token[k]]}
            for n, token in enumerate(used)
            for k in (layers if layer is None else [layer])
        ),
    )


@click.command()
@head_options
@view_options
def walk(layer: int | None, head: str | None, **flags: Any) -> None:
    """Follow the last token of TEXT through one layer and head."""
    layer, number = layer_and_head(layer, head)
    view = View(flags)
    spec = view.model.checkpoint.spec
    check_range(spec, layer, number)
    layer = first_walked_layer(spec) if layer is None else layer
    found = view.inspector.walk(f"{layer}.{number or 0}")
    tokens = list(map(Token, view.inspector.ids, view.pieces, strict=True))
    journey = Journey(found, spec, tokens, len(tokens) - 1, layer, number or 0, None)

    def draw(canvas: Canvas) -> list[Text]:
        each = canvas.sized(height=STOP_ROWS)
        lines = []
        for index, stop in enumerate(STOPS):
            topic = stop.topic_for(journey)
            shown = view.inspector.demonstrate(topic) if topic else None
            lines += [*stop_lines(journey._replace(demonstration=shown), index, each), Text()]
        return lines

    scores = [score if math.isfinite(score) else None for score in found.scores]
    worked = []
    if work := found.arithmetic:
        fields = ("source", "query", "key", "products", "score", "output")
        worked.append({"type": "arithmetic"} | {name: getattr(work, name) for name in fields})
    view.present(
        draw,
        [
            *({"type": "vector", "name": name, **v._asdict()} for name, v in found.vectors.items()),
            {"type": "attention", "scores": scores, "weights": found.weights},
            *worked,
            {"type": "end", "logits": found.logits, "top": list(map(candidate_json, found.top))},
        ],
    )


@click.command()
@result_options
def model(**flags: Any) -> None:
    """Show the architecture, and where the parameters are."""
    view = View(flags, ANY_KIND)
    info = view.any_model.info
    spec = info.spec
    assert spec is not None
    sizes = {"layers": len(spec.layers), "heads": spec.heads, "width": spec.width}
    parameters = spec.parameters_by_part()
    view.present(
        lambda canvas: model_lines(info, spec, 0, canvas),
        [
            {
                "model": info.name,
                **sizes,
                "parameters": parameters,
                "facts": model_facts(info, spec, 0),
            }
        ],
    )


COMMANDS = (experts, walk, model)
