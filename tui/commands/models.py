"""`glasschat models`"""

from collections import Counter
from typing import Any

import click

from glasschat.engine.options import Available, ModelOptions
from glasschat.tui.commands import options
from glasschat.tui.commands.output import emit, notice, progress, show, terminal_width, write
from glasschat.tui.settings import load_settings
from glasschat.tui.text import one_line, size_label
from glasschat.weights.common.errors import GlasschatError
lazy from glasschat.engine import model_list
lazy from glasschat.engine.machine import free_memory
lazy from glasschat.tui.drawing.model_table import CURRENT_MARK, LEGEND, model_table
lazy from glasschat.tui.drawing.palette import Palette
lazy from glasschat.weights.checkpoint import open_checkpoint
lazy from glasschat.weights.converted import copies, remove_copies

NARROW = 100  # columns


@click.group(invoke_without_command=True)
@options.json_option
@click.pass_context
def models(context: click.Context, as_json: bool) -> None:
    """List and download models, and prune converted copies."""
    if context.invoked_subcommand is None:
        context.invoke(list_models, as_json=as_json)


@models.command("list")
@options.json_option
def list_models(as_json: bool) -> None:
    """List the models on this machine, and a few to download."""
    free = max(free_memory(), 0)
    listed = model_list.list_models(_default_model(), free)
    if as_json:
        for model in listed:
            emit(**model._asdict())
    else:
        _show_table(listed, free)


def _default_model() -> ModelOptions | None:
    try:
        return load_settings().setup({}).options
    except GlasschatError as error:  # the list is still of use
        notice(str(error))
        return None


def _show_table(listed: list[Available], free: int) -> None:
    # Each is shown by a name that --model takes.
    if terminal_width() < NARROW:
        listed = [_without_owner(model, listed) for model in listed]
    counts = Counter(model.name.casefold() for model in listed)
    names = []
    for model in listed:
        by_name = counts[model.name.casefold()] == 1 and model.source not in ("folder", "file")
        names.append(model.name if by_name else model.model)
    show(model_table(listed, names, free, terminal_width(), Palette(), whole_names=True))
    legend = f"{CURRENT_MARK} marks the default model. " if any(m.current for m in listed) else ""
    notice(LEGEND)
    notice(f"{legend}{size_label(free)} of memory is free.")


def _without_owner(model: Available, listed: list[Available]) -> Available:
    """A recommended model answers to that name too, unless another shares it."""
    name = model.name.rpartition("/")[2]
    endings = [other.name.rpartition("/")[2].casefold() for other in listed]
    is_clear = model.checked_on and endings.count(name.casefold()) == 1
    return model._replace(name=name) if is_clear else model


@models.command()
@click.argument("name")
@click.option("--revision", help="A branch, tag or commit.")
def download(name: str, **flags: Any) -> None:
    """Download a model without loading it."""
    checkpoint = open_checkpoint(name, report=progress, **flags)
    notice(f"{checkpoint.name} is ready ({size_label(checkpoint.size)}).")


@models.command()
@options.json_option
def converted(as_json: bool) -> None:
    """List glasschat's q8 and q4 copies."""
    for path, size in copies().items():
        if as_json:
            emit(path=str(path), size=size)
        else:
            write(f"{size_label(size):>8}  {one_line(str(path))}\n")


@models.command()
@click.argument("name", default="")
def prune(name: str) -> None:
    """Delete converted copies: all, or those of models with NAME in their name."""
    notice(f"Freed {size_label(remove_copies(name))}. A copy is made again when it is needed.")
