"""Turns what has been typed into messages: in a chat, an edit, or the editor of raw mode."""

from __future__ import annotations

from typing import TYPE_CHECKING

from glasschat.engine.text.notices import control_token_notice
from glasschat.tui.conversations.tree import Node
from glasschat.weights.common.errors import UsageError

if TYPE_CHECKING:
    from glasschat.tui.screens.chat.screen import ChatScreen


class Sender:
    def __init__(self, screen: ChatScreen) -> None:
        self._screen, self._chat = screen, screen.chat
        self._composer, self._document = screen.composer, screen.document
        self.waiting = False  # for the model to load
        self._paused = False

    @property
    def has_something(self) -> bool:
        edited = self._chat.conversation.raw and not self._document.untouched
        return edited or bool(self._composer.message.strip())

    def send_waiting(self) -> None:
        if self.waiting:
            self._screen.say("")
            with self._screen.guarded():
                self.send(paused=self._paused)

    def send(self, *, paused: bool = False) -> None:
        chat, composer, text = self._chat, self._composer, self._composer.message
        self.waiting, self._paused = chat.link.loading and bool(text.strip()), paused
        if self.waiting:
            self._screen.say("This will be sent when the model is ready. esc holds it back.")
            return
        edited = composer.editing
        parent = (edited and edited.parent) or chat.conversation.leaf
        if chat.conversation.raw:
            self.continue_document(text, paused=paused)
        elif not text.strip():
            raise UsageError("The message is empty. Type something first.")
        elif edited and edited.role == "assistant":
            chat.dictate(text, parent)
        else:
            chat.send(text, parent, paused=paused)
            if composer.box.text and composer.box.sent[-1:] != [composer.box.text]:
                composer.box.sent.append(composer.box.text)
        composer.finish()
        self._screen.leave_step_mode()
        if paused:
            self._screen.enter_step_mode()

    def continue_document(self, added: str = "", *, paused: bool = False) -> None:
        chat, leaf = self._chat, self._chat.conversation.leaf
        info = chat.link.ready()
        self._document.show_branch(leaf)
        text = self._document.split_at_cursor() + added
        if not text:
            raise UsageError("There is no text before the cursor to continue. Type some.")
        if text == chat.conversation.prompt(leaf, "") and self._screen.stepper.can_grow(leaf):
            chat.stop()
            chat.enqueue(lambda: chat.resume(leaf, 0 if paused else None))
        else:
            chat.send(text, chat.conversation.root, paused=paused)
            self._document.show_branch(chat.conversation.leaf)
        if notice := control_token_notice(text, info.controls):
            self._screen.say(notice)

    def keep_document_edits(self) -> None:
        """Showing another branch replaces the editor's text, so edits become a branch first."""
        conversation, document = self._chat.conversation, self._document
        if conversation.raw and not document.untouched and document.text:
            self._chat.stop()
            document.move_cursor(document.document.end)
            conversation.add(conversation.root, Node("user", document.split_at_cursor()))
            self._chat.changed()
