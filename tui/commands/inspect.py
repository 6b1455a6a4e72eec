"""`glasschat inspect`"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from glasschat.tui.commands import options
from glasschat.tui.commands.inputs import read_input
from glasschat.tui.commands.output import (
    candidate_json,
    emit,
    load_plainly,
    notice,
    progress,
    show,
    terminal_width,
)
from glasschat.weights.common.errors import UsageError
lazy from glasschat.engine.inspection import embeddings
lazy from glasschat.engine.inspection.attention import attention_matrix, with_earlier_summed
lazy from glasschat.engine.inspection.experts import experts_used
lazy from glasschat.engine.inspection.results import Subject
lazy from glasschat.engine.inspection.trace import Trace
lazy from glasschat.engine.loader import open_files
lazy from glasschat.engine.steps import piece_text
lazy from glasschat.tui.drawing.canvas import Canvas
lazy from glasschat.tui.drawing.internals.attention import attention_grid, matrix_columns
lazy from glasschat.tui.drawing.internals.experts import experts_by_layer, experts_by_token
lazy from glasschat.tui.drawing.internals.lens import lens_table
lazy from glasschat.tui.drawing.internals.words import neighbour_lines, word_notes
lazy from glasschat.tui.drawing.palette import Palette


@click.group()
def inspect() -> None:
    """Look inside the model."""


def _canvas() -> Canvas:
    """As wide as the terminal, and with no rows to fill: output is as short as it can be."""
    return Canvas(terminal_width(), 0, Palette())


def _parse_span(span: str, length: int) -> tuple[int, int]:
    try:
        start, stop = span.split(":")
        return int(start or 0), int(stop or length)
    except ValueError:
        raise UsageError(f"--span takes START:STOP, within 0:{length}.") from None


@inspect.command()
@options.text_options
@click.option("--layer", type=int, metavar="L", help="From 0. Default: the mean of all.")
@click.option("--head", type=int, metavar="H", help="From 0. Default: the mean of all.")
@click.option("--span", metavar="START:STOP", help="Only these query tokens.")
@click.option("--skip-first", is_flag=True, help="Draw shares of what the first token leaves over.")
@options.json_option
@options.model_options
def attention(
    text: str | None,
    file: Sequence[Path],
    layer: int | None,
    head: int | None,
    span: str | None,
    skip_first: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Show how much each token of TEXT attends to each earlier one."""
    setup, text = options.setup_from(flags), read_input(text, file)
    model = load_plainly(setup, text)
    ids = model.checked_document(text)
    fitting = len(ids) if as_json else matrix_columns(terminal_width())
    start, stop = _parse_span(span, len(ids)) if span else (max(0, len(ids) - fitting), len(ids))
    matrix = attention_matrix(model, ids, layer, head, (start, stop), progress)
    if as_json:
        emit(ids=ids[:stop], weights=matrix.tolist(), layer=layer, head=head, first_query=start)
        return
    if start and not span:
        notice(f"Showing the last {fitting} of {len(ids):,} tokens. Choose others with --span.")
    rows = with_earlier_summed(matrix, start)
    pieces = [model.tokenizer.piece(token) for token in ids[start:stop]]
    show(attention_grid(rows, pieces, start, _canvas(), skip_first=skip_first))


@inspect.command()
@options.text_options
@options.ranking_options
def lens(text: str | None, file: Sequence[Path], top: int, as_json: bool, **flags: Any) -> None:
    """Show what would follow TEXT if the model stopped after each layer."""
    setup, text = options.setup_from(flags), read_input(text, file)
    model = load_plainly(setup, text)
    layers = Trace(model, Subject(tuple(model.checked_document(text))), progress).lens(top)
    if not as_json:
        show(lens_table(layers, _canvas()))
        return
    for layer in layers:
        emit(layer=layer.layer, top=[candidate_json(candidate) for candidate in layer.top])


@inspect.command()
@options.text_options
@click.option("--layer", type=int, metavar="L", help="Show every token in this layer, from 0.")
@options.json_option
@options.model_options
def experts(
    text: str | None, file: Sequence[Path], layer: int | None, as_json: bool, **flags: Any
) -> None:
    """Show which experts the last token of TEXT used in each layer."""
    setup, text = options.setup_from(flags), read_input(text, file)
    model = load_plainly(setup, text)
    ids = model.checked_document(text)
    layers = model.checkpoint.spec.expert_layers
    if layers and layer is not None and layer not in layers:
        raise UsageError(f"Layer {layer} has no experts. Choose one of {list(layers)}.")
    only_last = layer is None and not as_json
    used = experts_used(model, ids, len(ids) - 1 if only_last else 0, progress)
    count = max(block.count for block in layers.values())
    if as_json:
        for position, token in enumerate(used):
            for n in layers if layer is None else [layer]:
                chosen = [choice._asdict() for choice in token[n]]
                emit(position=position, id=ids[position], layer=n, experts=chosen)
    elif layer is None:
        show(experts_by_layer(used[0], count, _canvas()))
    else:
        pieces = [model.tokenizer.piece(token) for token in ids]
        show(experts_by_token(used, pieces, 0, layer, count, _canvas()))


@inspect.command()
@click.argument("expression", nargs=-1, required=True)
@options.ranking_options
def neighbours(expression: tuple[str, ...], top: int, as_json: bool, **flags: Any) -> None:
    """List the tokens nearest to `lizard`, or to `king - man + woman`."""
    wanted = options.setup_from(flags).options
    checkpoint, tokenizer = open_files(wanted, progress)
    found = embeddings.neighbours(checkpoint, tokenizer, " ".join(expression), top)
    notice(checkpoint.name)
    if not as_json:
        show(neighbour_lines(found, _canvas()))
        return
    for note in word_notes(found.words):
        notice(note)
    for neighbour in found.nearest:
        emit(id=neighbour.id, text=piece_text(neighbour.piece), similarity=neighbour.similarity)
