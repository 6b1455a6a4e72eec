"""The commands about where heads look."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import click

from glasschat.engine.encoders.results import ATTENTION_KINDS, AttentionKind, Weights
from glasschat.engine.kinds import ANY_KIND
from glasschat.tui.commands.inspect.common import (
    View,
    head_options,
    layer_and_head,
    result_options,
    view_options,
)
from glasschat.tui.commands.options import edit_options
from glasschat.tui.commands.output import notice, progress
from glasschat.weights.common.errors import UsageError
lazy from glasschat.engine.inspection import encoders
lazy from glasschat.engine.inspection.attention import (
    attention_matrix,
    check_span,
    profile_heads,
    with_earlier_summed,
)
lazy from glasschat.tui.drawing.internals.attention import (
    attention_grid,
    matrix_columns,
    matrix_span,
)
lazy from glasschat.tui.drawing.internals.attention_map import attention_map_lines
lazy from glasschat.tui.drawing.internals.head_maps import links_lines
lazy from glasschat.tui.drawing.internals.heads import head_map


def _parse_span(span: str, length: int) -> tuple[int, int]:
    try:
        start, stop = span.split(":")
        return int(start or 0), int(stop or length)
    except ValueError:
        raise UsageError(f"--span takes START:STOP, within 0:{length}.") from None


@click.command()
@head_options
@click.option("--span", metavar="START:STOP", help="Only these query tokens.")
@click.option("--skip-first", is_flag=True, help="Draw shares of what the first token leaves over.")
@click.option(
    "--kind",
    type=click.Choice(ATTENTION_KINDS, case_sensitive=False),
    help="In a model with an encoder. Default: cross, where there is one.",
)
@view_options
def attention(
    layer: int | None,
    head: str | None,
    span: str | None,
    skip_first: bool,
    kind: AttentionKind | None,
    **flags: Any,
) -> None:
    """Show how much each token of TEXT attends to each other one.

    Without a layer or a head, the mean of all.
    """
    layer, number = layer_and_head(layer, head)
    view = View(flags, ANY_KIND)
    kind = kind or encoders.usual_kind(view.any_model)
    if kind == view.any_model.info.kind == "decoder":
        _show_causal(view, layer, number, span, skip_first=skip_first)
    else:
        _show_with_encoder(view, kind, layer, number, span, skip_markers=skip_first)


def _map_json(
    kind: AttentionKind,
    layer: int | None,
    head: int | None,
    ids: list[int],
    key_ids: list[int],
    weights: Weights,
) -> Iterator[dict[str, Any]]:
    """`weights` has a row for each of the last of `ids`. It is listed only if JSON is wanted."""
    yield {
        "ids": ids,
        "key_ids": key_ids,
        "weights": weights.tolist(),
        "layer": layer,
        "head": head,
        "first_query": len(ids) - len(weights),
        "kind": kind,
    }


def _show_with_encoder(
    view: View,
    kind: AttentionKind,
    layer: int | None,
    head: int | None,
    span: str | None,
    *,
    skip_markers: bool,
) -> None:
    ids = encoders.ids_to_inspect(view.any_model, view.prompt, kind)
    found = encoders.attention_of(view.any_model, ids, kind, layer, head)
    start, stop = _parse_span(span or ":", len(found.ids))
    check_span(start, stop, len(found.ids))
    draw = partial(
        attention_map_lines, found, queries=range(start, stop), skip_markers=skip_markers
    )
    weights = found.weights[start:stop]
    view.present(draw, _map_json(kind, layer, head, found.ids[:stop], found.key_ids, weights))


def _show_causal(
    view: View, layer: int | None, number: int | None, span: str | None, *, skip_first: bool
) -> None:
    ids = view.inspector.ids
    width, height, _ = view.canvas
    fitting = matrix_span(width, height) if height else matrix_columns(width)
    start = 0 if view.as_json else max(0, len(ids) - fitting)
    start, stop = _parse_span(span, len(ids)) if span else (start, len(ids))
    matrix = attention_matrix(view.model, ids, layer, number, (start, stop), progress)
    if start and not span:
        notice(f"Showing the last {fitting} of {len(ids):,} tokens. Choose others with --span.")
    view.present(
        lambda canvas: attention_grid(
            with_earlier_summed(matrix, start), view.pieces, start, canvas, skip_first=skip_first
        ),
        _map_json("decoder", layer, number, ids[:stop], ids[:stop], matrix),
    )


def _position(name: str, view: View, before: int) -> int:
    """A number, or the last token before there with that text."""
    if name.removeprefix("-").isdecimal() and len(name) < 10:
        position = int(name) + (before if name.startswith("-") else 0)
        if not 0 <= position < before:
            raise UsageError(f"There is no position {name}. Choose one from 0 to {before - 1}.")
        return position
    texts = view.inspector.tokens[:before]
    found = [n for n, text in enumerate(texts) if text == name]
    found = found or [n for n, text in enumerate(texts) if text.strip() == name.strip()]
    if not found:
        raise UsageError(
            f"No token up to position {before - 1} is {name!r:.40}. Give a position; "
            "`glasschat tokenize` shows the tokens."
        )
    return found[-1]


@click.command()
@click.option("--from", "query", default="-1", metavar="TOKEN|N", help="Default: the last token.")
@click.option(
    "--to", "key", required=True, metavar="TOKEN|N", help="An earlier token, or its place."
)
@view_options
def links(query: str, key: str, **flags: Any) -> None:
    """Show which heads look from one token of TEXT to another."""
    view = View(flags)
    start = _position(query, view, len(view.inspector.ids))
    end = _position(key, view, start + 1)
    grid = view.inspector.links(start)[..., end].tolist()
    view.present(
        partial(links_lines, grid, view.pieces, start, end, (None, None)),
        (
            {"part": f"{n}.{head}", "weight": grid[n][head], "query": start, "key": end}
            for n, mixer in view.model.checkpoint.spec.attention_layers.items()
            for head in range(mixer.heads)
        ),
    )


@click.command()
@result_options
@edit_options
def heads(**flags: Any) -> None:
    """Name every head by where it looks, in random tokens said twice."""
    view = View(flags)
    profiles = profile_heads(view.model)
    view.present(
        partial(head_map, profiles, None, None),
        (
            {"part": f"{n}.{head}", "behaviour": profile.behaviour, **profile._asdict()}
            for n, layer in enumerate(profiles)
            for head, profile in enumerate(layer)
        ),
    )


COMMANDS = (attention, links, heads)
