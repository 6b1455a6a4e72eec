"""`glasschat steer`"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from glasschat.engine.edits import ModelEdits
from glasschat.tui.commands import options
from glasschat.tui.commands.inputs import read_source
from glasschat.tui.commands.loading import load_plainly
from glasschat.tui.commands.output import emit, notice, progress, refuse_existing
from glasschat.weights.common.errors import UsageError


def _side(texts: Sequence[str], files: Sequence[Path]) -> tuple[str, ...]:
    lines = (line for path in files for line in read_source(path).splitlines())
    return (*texts, *filter(None, map(str.strip, lines)))


def _parse_layers(text: str) -> range:
    match = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", text.strip(), re.ASCII)
    if match is None:
        raise UsageError(f"--layers takes a layer or a range such as 8-16, not {text!r:.40}.")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def _side_options[F: Callable[..., Any]](name: str, meaning: str) -> Callable[[F], F]:
    return options.together(
        click.option(f"--{name}", multiple=True, metavar="TEXT", help=f"{meaning} Repeatable."),
        click.option(
            f"--{name}-file",
            type=options.FILE,
            multiple=True,
            metavar="FILE",
            help="Such texts, one to a line.",
        ),
    )


@click.command()
@_side_options("toward", "A text with what you want more of.")
@_side_options("away", "A like text without it.")
@click.option("--layers", metavar="L|A-B", help="Where it is added. Default: the middle half.")
@click.option("-o", "--output", type=options.FILE, required=True, metavar="FILE.gguf")
@options.force_option
@options.json_option
@options.model_options
def steer(layers: str | None, output: Path, force: bool, as_json: bool, **flags: Any) -> None:
    """Make a control vector from contrasting texts, for --steer or for llama.cpp."""
    toward, away = (
        _side(flags.pop(side), flags.pop(f"{side}_file")) for side in ("toward", "away")
    )
    if not ModelEdits(toward=toward, away=away):
        raise UsageError("Give a text with --toward, and one with --away.")
    chosen = _parse_layers(layers) if layers else None
    refuse_existing(output, force=force)
    model = load_plainly(options.setup_from(flags))
    vector = model.steering_vector(toward, away, chosen, progress)
    vector.save(output, overwrite=force)
    used = list(vector.directions)
    if as_json:
        emit(file=str(output), layers=used, width=model.checkpoint.spec.width)
    else:
        notice(f"Saved {output}, for layers {used[0]} to {used[-1]}. Use it with --steer.")
