"""`glasschat models`"""

from typing import Any

import click

from glasschat.tui.commands import options
from glasschat.tui.commands.output import emit, notice, progress, write
from glasschat.tui.drawing.text import model_row, one_line, size_label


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
    from glasschat.engine import model_list

    for model in model_list.list_models():
        if as_json:
            emit(**model._asdict())
        else:
            write(model_row(model._replace(name=model.model)) + "\n")


@models.command()
@click.argument("name")
@click.option("--revision", help="A branch, tag or commit.")
def download(name: str, **flags: Any) -> None:
    """Download a model without loading it."""
    from glasschat.weights.checkpoint import open_checkpoint

    checkpoint = open_checkpoint(name, report=progress, **flags)
    notice(f"{checkpoint.name} is ready ({size_label(checkpoint.size)}).")


@models.command()
@options.json_option
def converted(as_json: bool) -> None:
    """List glasschat's q8 and q4 copies."""
    from glasschat.weights.converted import copies

    for path, size in copies().items():
        if as_json:
            emit(path=str(path), size=size)
        else:
            write(f"{size_label(size):>8}  {one_line(str(path))}\n")


@models.command()
@click.argument("name", default="")
def prune(name: str) -> None:
    """Delete converted copies: all, or those of models with NAME in their name."""
    from glasschat.weights.converted import remove_copies

    notice(f"Freed {size_label(remove_copies(name))}. A copy is made again when it is needed.")
