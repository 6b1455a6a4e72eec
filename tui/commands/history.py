"""`glasschat history`. None of it needs a model."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import batched
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import click

from glasschat.tui.commands import inputs, options
from glasschat.tui.commands.output import emit, notice, write
from glasschat.tui.conversations import exchange
from glasschat.tui.conversations.database import store_path
from glasschat.tui.text import one_line, when_label
from glasschat.weights.common.atomic import AlreadyExistsError, write_file
from glasschat.weights.common.errors import GlasschatError, UsageError
lazy from glasschat.tui.conversations.importing import import_stream
lazy from glasschat.tui.conversations.store import Store

IMPORTED_AT_ONCE = 200  # a running app waits for the store meanwhile

limit_option = click.option("--limit", type=click.IntRange(1, 10**9), default=50, show_default=True)


@contextmanager
def _store(*, create: bool = False) -> Iterator[Store]:
    with closing(Store(store_path() if create or store_path().exists() else None)) as store:
        yield store


def _print_summaries(query: str, limit: int, *, as_json: bool) -> None:
    with _store() as store:
        found = store.summaries(query, limit)
    for summary in found:
        if as_json:
            emit(
                id=summary.id,
                title=summary.label,
                updated=summary.updated,
                messages=summary.messages,
                excerpt=summary.excerpt,
            )
        else:
            excerpt = f"  … {one_line(summary.excerpt)}" if summary.excerpt else ""
            write(
                f"{summary.id[:8]}  {when_label(summary.updated)} {summary.messages:>5}  "
                f"{one_line(summary.label)}{excerpt}\n"
            )
    if len(found) in (0, limit):
        notice(
            f"Showing the newest {limit}. Raise --limit for more."
            if found
            else "No conversations found."
        )


@click.group(invoke_without_command=True)
@click.pass_context
def history(context: click.Context) -> None:
    """Read, search, export, import and delete conversations.

    An ID may be shortened, or be `last`.
    """
    if context.invoked_subcommand is None:
        context.invoke(list_conversations)


@history.command("list")
@limit_option
@options.json_option
def list_conversations(limit: int, as_json: bool) -> None:
    """List conversations, the newest first."""
    _print_summaries("", limit, as_json=as_json)


@history.command()
@click.argument("words", nargs=-1, required=True)
@limit_option
@options.json_option
def search(words: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Find conversations with a message or raw text that has all of WORDS."""
    _print_summaries(" ".join(words), limit, as_json=as_json)


@history.command()
@click.argument("name", metavar="ID")
@options.json_option
def show(name: str, as_json: bool) -> None:
    """Print a conversation's current branch."""
    with _store() as store:
        conversation = store.load(name)
    if as_json:
        for line in exchange.to_json_lines(conversation):
            emit(**line)
    else:
        write(exchange.to_text(conversation))


@history.command()
@click.argument("name", metavar="[ID]", required=False)
@click.option(
    "--all", "everything", is_flag=True, help="Every conversation's current branch, as JSON lines."
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(list(exchange.EXPORTERS), case_sensitive=False),
    help="Default: by the file's ending, or markdown.",
)
@click.option("-o", "--output", type=options.FILE, metavar="FILE", help="Default: standard output.")
@options.force_option
def export(
    name: str | None, everything: bool, kind: str | None, output: Path | None, force: bool
) -> None:
    """Write a conversation as Markdown, JSON or HTML, or all of them as JSON lines."""
    output = None if output == Path("-") else output
    if everything == (name is not None):
        raise UsageError("Give either a conversation's ID, such as `last`, or --all.")
    if name is None:
        _export_all(kind, output, force=force)
        return
    kind = kind or (exchange.format_for(output) if output else "markdown")
    with _store() as store:
        content = exchange.EXPORTERS[kind](store.load(name))
    if output is None:
        write(content)
    else:
        _write_output(output, content.encode(), force=force)


def _export_all(kind: str | None, output: Path | None, *, force: bool) -> None:
    if output and not kind:
        kind = exchange.SUFFIXES.get(output.suffix.lower())
    if kind not in (None, "json"):
        raise UsageError(f"--all writes JSON lines. For {kind}, export one conversation by its ID.")
    with _store() as store, closing(store.load_all()) as conversations:
        lines = map(exchange.to_line, conversations)
        if output is None:
            for line in lines:
                write(line)
            return
        with TemporaryFile() as spool:  # a fault halfway must not spoil FILE
            spool.writelines(line.encode() for line in lines)
            _write_output(output, spool, force=force)


def _write_output(output: Path, data: bytes | IO[bytes], *, force: bool) -> None:
    try:
        write_file(output, data, overwrite=force)
    except AlreadyExistsError as error:
        raise GlasschatError(f"{error} Choose another name, or give --force.") from None


@history.command("import")
@click.argument("files", metavar="FILE...", type=options.FILE, nargs=-1, required=True)
def import_conversations(files: tuple[Path, ...]) -> None:
    """Store the conversations in JSON exports or message files, and print their ids."""
    conversations = []
    for file in files:
        with inputs.open_source(file) as (stream, name):
            conversations += import_stream(stream, name)
    with _store(create=True) as store:
        for batch in batched(conversations, IMPORTED_AT_ONCE, strict=False):
            store.add(batch)
            write("".join(f"{conversation.id}\n" for conversation in batch))


@history.command()
@click.argument("names", metavar="ID...", nargs=-1, required=True)
def delete(names: tuple[str, ...]) -> None:
    """Delete conversations for good."""
    with _store() as store:
        for conversation in [store.load(name) for name in names]:
            store.delete(conversation.id)
            notice(f"Deleted {conversation.id[:8]}: {conversation.label}")
