"""The commands about how one pass came to its next token."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import click

from glasschat.engine.steps import piece_text
from glasschat.tui.commands import options
from glasschat.tui.commands.inspect.common import View, pair_json, target_options, view_options
lazy from glasschat.engine.inspection.maps import Lens
lazy from glasschat.tui.drawing.internals.lens import lens_grid, lens_lines, lens_table
lazy from glasschat.tui.drawing.internals.pushes import pushes_lines
lazy from glasschat.tui.drawing.internals.why import explanation, running_lead, why_lines


@click.command()
@target_options
@view_options
def why(target: str | None, against: str | None, **flags: Any) -> None:
    """Explain why one token follows TEXT, and not another.

    By default, the favourite against the runner-up.
    """
    view = View(flags)
    found = view.inspector.why(target, against)
    pushes = found.pushes
    pieces = view.pieces
    spec = view.model.checkpoint.spec
    summary = " ".join(explanation(found, pieces, spec))
    sources = zip(view.inspector.ids, found.sources.tolist(), strict=True)
    layers = zip(pushes.layers.tolist(), running_lead(pushes), strict=True)
    view.present(
        partial(why_lines, found, pieces, spec, None),
        [
            {"type": "summary", **pair_json(pushes.pair), "lead": pushes.lead, "text": summary},
            *(
                {"type": "source", "position": n, "id": i, "text": piece_text(pieces[n]), "push": p}
                for n, (i, p) in enumerate(sources)
            ),
            *(
                {"type": "layer", "layer": n, "push": push, "lead": lead}
                for n, (push, lead) in enumerate(layers)
            ),
            *({"type": "part", "part": part, "push": push} for part, push in pushes.parts.items()),
        ],
    )


@click.command()
@target_options
@view_options
def pushes(target: str | None, against: str | None, **flags: Any) -> None:
    """Show each part's direct share of a token's logit, after TEXT.

    By default, the favourite's logit less the mean logit.
    """
    view = View(flags)
    found = view.inspector.pushes(target, against)
    view.present(
        partial(pushes_lines, found, view.model.checkpoint.spec, (None, None)),
        ({"part": part, "push": push} for part, push in found.parts.items()),
    )


def _lens_objects(found: Lens, top: int) -> Iterator[dict[str, Any]]:
    def candidate(token: Any, logprob: Any) -> dict[str, Any]:
        return {
            "id": int(token),
            "text": piece_text(found.pieces[token]),
            "logprob": float(logprob),
        }

    for column, position in enumerate(found.positions):
        for layer in range(len(found.ranks)):
            cell = layer, column
            target = candidate(found.target_ids[column], found.logprobs[cell])
            best = zip(found.top_ids[cell], found.top_logprobs[cell], strict=True)
            yield {
                "layer": layer,
                "position": position,
                "top": [candidate(*each) for each in best][:top],
                "target": target | {"rank": int(found.ranks[cell])},
                "lead": float(found.leads[cell]),
            }


@click.command()
@target_options
@click.option(
    "--last",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="Map layers against the last N positions.",
)
@options.top_option
@view_options
def lens(target: str | None, against: str | None, last: int, top: int, **flags: Any) -> None:
    """Show what would follow TEXT if the model stopped after each layer."""
    view = View(flags)
    found = view.inspector.lens(target, against, last=last, top=max(1, top))
    draw = partial(lens_table, found, range(len(found.ranks)))
    if last > 1:
        draw = partial(lens_grid, found, view.pieces, (None, None))
    elif view.canvas.height or against:
        draw = partial(lens_lines, found)
    view.present(draw, _lens_objects(found, top))


COMMANDS = (why, pushes, lens)
