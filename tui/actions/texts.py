"""The actions that move text in and out: clipboard, files and an outside editor."""

from functools import partial

import click
from textual.app import SuspendNotSupported

from glasschat.engine.text.thought_split import split_thought
from glasschat.tui.actions.chatting import copy_text
from glasschat.tui.actions.registry import HANDLERS, Invocation, handler
from glasschat.tui.conversations import exchange
from glasschat.tui.files import TextFile
from glasschat.tui.markup.lines import code_blocks
from glasschat.tui.paths import to_path
from glasschat.tui.screens.dialogs import Choose
from glasschat.tui.screens.files import FilePicker, UsePath
from glasschat.tui.screens.overwriting import OverwriteQuestion, write_or_ask
from glasschat.weights.common.errors import GlasschatError, UsageError

HANDLERS.update(detach=lambda use: use.session.drafter.detach())


async def _with_path(
    use: Invocation,
    heading: str,
    act: UsePath,
    value: str = "",
    *,
    several: bool = False,
) -> None:
    """The path is the command's argument, or else is asked for."""
    if not use.argument:
        await use.open(FilePicker(heading, act, value, several=several), use.open)
    elif question := await act(use.argument):
        await use.open(question)


@handler
async def copy(use: Invocation) -> None:
    text = split_thought(use.state.node.text)[1].strip("\n")
    if not text:
        raise UsageError("There is nothing to copy yet.")
    blocks = code_blocks(text)
    if not blocks:
        copy_text(use, text)
        return
    rows = ["The whole reply", *(f"{kind or 'code'}: {code.strip()}" for kind, code in blocks)]
    texts = [text, *(code for _, code in blocks)]
    await use.open(Choose("Copy", rows), lambda number: copy_text(use, texts[number]))


@handler
async def attach(use: Invocation) -> None:
    await _with_path(use, "Attach text files", use.session.drafter.attach_files, several=True)


@handler
def outside_editor(use: Invocation) -> None:
    message = use.state.composition.draft.message
    try:
        with use.app.suspend():
            try:
                text = click.edit(message, extension=".md", require_save=False)
            except click.ClickException, UnicodeError:
                text = None  # raising here would leave the app suspended
    except SuspendNotSupported:
        text = None
    if text is None:
        raise GlasschatError("The editor failed, or did not save UTF-8. Check $EDITOR.")
    use.session.drafter.set_message(text.removesuffix("\n"))


@handler
async def export(use: Invocation) -> None:
    async def export_to(typed: str) -> OverwriteQuestion | None:
        path = to_path(typed)
        content = exchange.EXPORTERS[exchange.format_for(path)](use.state.conversation)

        tell = partial(use.state.notifier.say, f"Exported to {path.absolute()}.")
        return write_or_ask(path, content.encode(), tell)

    await _with_path(use, "Export to a .md, .json or .html file", export_to, "chat.md")


@handler
async def open_file(use: Invocation) -> None:
    switcher = use.session.switcher
    await _with_path(use, "Open a text file", lambda typed: switcher.open_file(to_path(typed)))


@handler
async def save_file(use: Invocation) -> None:
    state = use.state
    if not state.conversation.raw:
        raise UsageError(
            f"This is a chat, which is stored as it goes. {state.keymap['export']} exports it to "
            "a file."
        )

    def save(file: TextFile, problem: str) -> OverwriteQuestion | None:
        write = partial(use.session.switcher.save_file, file)
        if file.changed_on_disk():
            return OverwriteQuestion(f"{file.path} {problem}.", write)
        write()
        return None

    async def save_as(typed: str) -> OverwriteQuestion | None:
        return save(TextFile(to_path(typed)), "exists already")

    if use.argument or state.file is None:
        await _with_path(use, "Save the text as", save_as)
    elif question := save(state.file, "has changed since it was opened"):
        await use.open(question)
