"""The commands about words as vectors."""

from functools import partial
from typing import Any

import click

from glasschat.engine.kinds import ANY_KIND
from glasschat.engine.steps import piece_text
from glasschat.tui.commands import options
from glasschat.tui.commands.inspect.common import View, result_options
from glasschat.tui.commands.output import notice, progress
lazy from glasschat.engine.inspection import embeddings
lazy from glasschat.engine.loader import open_files
lazy from glasschat.tui.drawing.internals import words

MAP_ROWS = 22


@click.command()
@click.argument("expression", nargs=-1, required=True)
@options.top_option
@result_options
def neighbours(expression: tuple[str, ...], top: int, **flags: Any) -> None:
    """List the tokens nearest to `lizard`, or to `king - man + woman`."""
    view = View(flags)
    checkpoint, tokenizer = open_files(view.setup.options, progress)
    found = embeddings.neighbours(checkpoint, tokenizer, " ".join(expression), top)
    notice(checkpoint.name)
    for note in words.word_notes(found.words) if view.as_json else ():
        notice(note)
    view.present(
        partial(words.neighbour_lines, found),
        ({"id": i, "text": piece_text(piece), "similarity": s} for i, piece, s in found.nearest),
        checkpoint.name,
    )


@click.command("map")
@click.argument("texts", metavar="WORDS...", nargs=-1, required=True)
@result_options
def word_map(texts: tuple[str, ...], **flags: Any) -> None:
    """Lay three or more WORDS out on a plane, by their embeddings."""
    view = View(flags)
    checkpoint, tokenizer = open_files(view.setup.options, progress)
    found = embeddings.word_map(checkpoint, tokenizer, " ".join(texts).replace(",", " ").split())
    notice(checkpoint.name)
    view.present(
        lambda canvas: words.word_map_lines(found, canvas.sized(height=canvas.height or MAP_ROWS)),
        (
            {"text": word.text, "x": x, "y": y}
            for word, (x, y) in zip(found.words, found.points, strict=True)
        ),
        checkpoint.name,
    )


@click.command()
@click.argument("word")
@click.argument("first")
@click.argument("second")
@result_options
@options.edit_options
def drift(word: str, first: str, second: str, **flags: Any) -> None:
    """Show how alike WORD is in the sentences FIRST and SECOND, layer by layer."""
    view = View(flags, ANY_KIND)
    found = embeddings.word_drift(view.any_model, word, first, second)
    layers = [None, *range(len(found.similarities) - 1)]
    view.present(
        partial(words.drift_lines, found, kind=view.any_model.info.kind),
        ({"layer": n, "similarity": s} for n, s in zip(layers, found.similarities, strict=True)),
    )


COMMANDS = (neighbours, word_map, drift)
