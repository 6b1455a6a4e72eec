"""The actions that move text in and out: clipboard, files and an outside editor."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click
from textual.app import SuspendNotSupported

from glasschat.engine.service.requests import CountTokens
from glasschat.engine.text.files import read_text
from glasschat.tui.actions.registry import action
from glasschat.tui.conversations import exchange
from glasschat.tui.drawing.markdown import code_blocks, split_thought
from glasschat.tui.drawing.text import plural
from glasschat.tui.files import TextFile
from glasschat.tui.screens.dialogs import Ask, Choose
from glasschat.tui.widgets.composer import Attachment
from glasschat.weights.common.atomic import AlreadyExistsError, write_file
from glasschat.weights.common.errors import GlasschatError, UsageError

if TYPE_CHECKING:
    from glasschat.tui.screens.chat.screen import ChatScreen


async def _ask_path(screen: ChatScreen, question: str, value: str = "") -> Path | None:
    answer = await screen.app.push_screen_wait(Ask(question, value, "a path"))
    # A file dragged onto a terminal arrives in quotes.
    return Path(os.path.expanduser(answer.strip().strip("'\""))) if answer else None  # noqa: PTH111


async def _confirm(screen: ChatScreen, question: str, verb: str) -> bool:
    return bool(await screen.app.push_screen_wait(Choose(question, ["Cancel", verb])))


@action("ctrl+y")
async def copy(screen: ChatScreen) -> None:
    """Copy the reply, or one of its code blocks."""
    text = split_thought(screen.stepper.node.text)[1].strip("\n")
    if not text:
        raise UsageError("There is nothing to copy yet.")
    choice: int | None = 0
    if blocks := code_blocks(text):
        rows = [f"{language or 'code'}: {code.strip()}" for language, code in blocks]
        choice = await screen.app.push_screen_wait(Choose("Copy", ["The whole reply", *rows]))
    if choice is not None:
        screen.copy(blocks[choice - 1][1] if choice else text)


async def count_tokens(screen: ChatScreen, text: str) -> int | None:
    link = screen.chat.link
    return await link.ask(CountTokens(text)) if link.info and link.info.spec else None


@action("ctrl+f")
async def attach(screen: ChatScreen) -> None:
    """Attach a text file to the message."""
    if path := await _ask_path(screen, "Attach a text file"):
        text = f"{path.name}:\n{read_text(path)}"
        tokens, info = await count_tokens(screen, text), screen.chat.link.info
        screen.composer.attach(Attachment(path.name, text, tokens))
        if tokens and info and tokens >= info.context:
            raise UsageError(
                f"That is {plural(tokens, 'token')}, and the window holds {info.context:,}. f9 "
                "removes it."
            )


@action("f9")
def detach(screen: ChatScreen) -> None:
    """Remove the last attachment."""
    del screen.composer.attachments[-1:]
    screen.composer.show_note()


@action("f5")
def outside_editor(screen: ChatScreen) -> None:
    """Write the message in $EDITOR."""
    try:
        with screen.app.suspend():
            try:
                text = click.edit(screen.composer.message, extension=".md", require_save=False)
            except (click.ClickException, UnicodeError):
                text = None  # raising here would leave the app suspended
    except SuspendNotSupported:
        text = None
    if text is None:
        raise GlasschatError("The editor failed, or did not save UTF-8. Check $EDITOR.")
    screen.composer.set_text(text.removesuffix("\n"))


@action("f10")
async def export(screen: ChatScreen) -> None:
    """Export the conversation as Markdown, JSON or HTML."""
    if path := await _ask_path(screen, "Export to a .md, .json or .html file", "chat.md"):
        content = exchange.EXPORTERS[exchange.format_for(path)](screen.chat.conversation)
        try:
            write_file(path, content.encode(), overwrite=False, wait=False)
        except AlreadyExistsError as error:
            if not await _confirm(screen, str(error), "Overwrite it"):
                return
            write_file(path, content.encode(), overwrite=True, wait=False)
        screen.say(f"Exported to {path.absolute()}.")


@action("f8")
async def open_file(screen: ChatScreen) -> None:
    """Open a text file, to edit and continue it."""
    if path := await _ask_path(screen, "Open a text file"):
        screen.opener.open_file(path)


@action("f12")
async def save_file(screen: ChatScreen) -> None:
    """Save the text of raw completion to its file."""
    document = screen.document
    if not screen.chat.conversation.raw:
        raise UsageError("This is a chat, which is stored as it goes. f10 exports it to a file.")
    file, question = document.file, "has changed since it was opened"
    if file is None:
        if (path := await _ask_path(screen, "Save the text as")) is None:
            return
        file, question = TextFile(path), "exists already"
    if not file.changed_on_disk() or await _confirm(
        screen, f"{file.path} {question}.", "Overwrite it"
    ):
        file.save(document.text)
        document.file = file
        screen.say(f"Saved {file.path}.")
