"""The commands that run the model again with something changed."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import click

from glasschat.engine.inspection.maps import PLACES, Comparison, Sweep
from glasschat.engine.options import PRECISIONS
from glasschat.engine.steps import piece_text, with_last_text
from glasschat.tui.commands.inspect.common import View, target_options, view_options
from glasschat.tui.commands.loading import load_plainly
from glasschat.tui.commands.output import notice, progress
from glasschat.weights.common.errors import UsageError
lazy from glasschat.engine.inspection.comparison import compare_ids
lazy from glasschat.engine.inspection.experiments import shift
lazy from glasschat.engine.inspection.inspector import Inspector
lazy from glasschat.tui.drawing.internals.comparison import comparison_lines
lazy from glasschat.tui.drawing.internals.names import lead_name
lazy from glasschat.tui.drawing.internals.shift import shift_charts
lazy from glasschat.tui.drawing.internals.sweep import SweepCursor, sweep_lines

last_option = click.option(
    "--last", type=click.IntRange(1), metavar="N", help="Change only the last N tokens."
)


def _sweep_objects(sweep: Sweep, view: View) -> Iterator[dict[str, Any]]:
    name = "recovered" if sweep.method == "patch" else "change"
    if sweep.over == "tokens":
        texts = view.inspector.tokens
        for n, value in zip(sweep.positions, sweep.values.tolist(), strict=True):
            yield {"position": n, "id": view.inspector.ids[n], "text": texts[n], name: value}
        return
    for layer, values in enumerate(sweep.values.tolist()):
        for column, value in enumerate(values):
            if sweep.over == "residual":
                yield {"layer": layer, "position": sweep.positions[column], name: value}
            elif not math.isnan(value):
                yield {"part": str(sweep.part(layer, column)), name: value}


def _present_sweep(sweep: Sweep, view: View) -> None:
    if view.as_json:
        notice(f"Measured on {lead_name(sweep.pair)}.")
    draw = partial(sweep_lines, sweep, view.pieces, SweepCursor())
    view.present(draw, _sweep_objects(sweep, view))


@click.command()
@click.option("--corrupt", required=True, metavar="TEXT", help="With as many tokens as TEXT.")
@target_options
@click.option("--over", type=click.Choice(PLACES, case_sensitive=False), default="heads")
@last_option
@view_options
def patch(
    corrupt: str, target: str | None, against: str | None, over: Any, last: int | None, **flags: Any
) -> None:
    """Run the corrupt text with one thing at a time taken from TEXT's run.

    By default, the target is TEXT's favourite, against the corrupt text's.
    """
    view = View(flags)
    other = with_last_text(view.prompt, corrupt)
    _present_sweep(view.inspector.patch(other, target, against, over=over, last=last), view)


@click.command()
@target_options
@click.option(
    "--over", type=click.Choice([*PLACES, "tokens"], case_sensitive=False), default="heads"
)
@click.option("--mean", is_flag=True, help="Put in its mean over the text, and not zero.")
@last_option
@view_options
def ablate(
    target: str | None, against: str | None, over: Any, mean: bool, last: int | None, **flags: Any
) -> None:
    """Run TEXT without one thing at a time, and show the change in a token's lead.

    By default, the favourite's over the runner-up. A token is hidden from attention.
    """
    view = View(flags)
    _present_sweep(view.inspector.ablate(target, against, over=over, mean=mean, last=last), view)


@click.command("what-if")
@click.option("--hide", type=int, multiple=True, metavar="N", help="A position. Repeatable.")
@click.option("--other", metavar="TEXT", help="Another text, or another last message.")
@view_options
def what_if(hide: tuple[int, ...], other: str | None, **flags: Any) -> None:
    """Show how the odds after TEXT move with edits, hidden tokens or another text."""
    view = View(flags)
    if not (view.edits or hide or other):
        raise UsageError("Nothing is changed. Give --off, --scale, --steer, --hide or --other.")
    changed = with_last_text(view.prompt, other) if other else view.prompt
    before = Inspector(view.model.unedited, view.prompt, progress).logits()
    found = shift(view.model, before, Inspector(view.model, changed, progress).logits(hide))
    tokens = {mover.id: mover for mover in (*found.movers, *found.leaders)}.values()
    view.present(
        partial(shift_charts, found, ("as is", "changed")),
        [
            *(
                {"type": "token", "id": i, "text": piece_text(piece), "before": p, "after": q}
                for i, piece, p, q in tokens
            ),
            {"type": "end", "kl": found.divergence},
        ],
    )


def _comparison_objects(found: Comparison) -> Iterator[dict[str, Any]]:
    for index in found.largest_first():
        token = int(found.ids[index])
        first, second = found.logprobs[:, index].tolist()
        yield {
            "position": index + 1,
            "id": token,
            "text": piece_text(found.pieces[token]),
            "logprob": first,
            "other_logprob": second,
            "difference": second - first,
            "kl": float(found.divergence[index]),
        }


@click.command()
@click.option("--other-model", metavar="MODEL", help="One with the same tokenizer.")
@click.option("--other-adapter", metavar="ADAPTER", help='Or "" for none.')
@click.option("--other-precision", type=click.Choice(PRECISIONS, case_sensitive=False))
@view_options
def diff(**flags: Any) -> None:
    """Compare two models, adapters or precisions on each token of TEXT.

    The other is the same but for the --other flags, and has no edits.
    """
    changes = {name: flags.pop(f"other_{name}") for name in ("model", "adapter", "precision")}
    changes = {name: value for name, value in changes.items() if value is not None}
    view = View(flags)
    if not changes and not view.edits:
        raise UsageError(
            "Both sides are the same. Give --other-model, --other-adapter, --other-precision, or "
            "an edit such as --off."
        )
    first = view.model
    second = first.unedited
    if changes:
        wanted = view.setup.options.varied(changes, progress)
        second = load_plainly(replace(view.setup, options=wanted))
    ids = first.text_ids(view.prompt)
    found = compare_ids(first, second, ids, progress)
    pieces = [first.tokenizer.piece(token) for token in ids]
    view.present(partial(comparison_lines, found, pieces), _comparison_objects(found))


COMMANDS = (patch, ablate, what_if, diff)
