"""The main screen. It joins the session to its widgets; what keys do is in `actions`."""

import inspect
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from functools import partial

from textual import on
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.screen import Screen
from textual.timer import Timer
from textual.widgets import Footer, Static

from glasschat.tui import actions
from glasschat.tui.launch import Launch
from glasschat.tui.screens.chat.keys import bind_keys
from glasschat.tui.screens.chat.opener import Opener
from glasschat.tui.screens.chat.sender import Sender
from glasschat.tui.screens.dialogs import show_notice
from glasschat.tui.screens.inspector.screen import InspectorScreen
from glasschat.tui.session.chat import Chat
from glasschat.tui.session.keeper import Keeper
from glasschat.tui.session.link import Link
from glasschat.tui.session.stepper import END, Stepper
from glasschat.tui.settings import Settings
from glasschat.tui.widgets.composer import Attachment, Composer
from glasschat.tui.widgets.document import Document
from glasschat.tui.widgets.editors import Editor, PromptBox
from glasschat.tui.widgets.lines import Drawing, Pointed
from glasschat.tui.widgets.panel import Panel
from glasschat.tui.widgets.status import status_line
from glasschat.tui.widgets.transcript import Transcript
from glasschat.weights.common.errors import GlasschatError, UsageError

NOTICE_SECONDS = 6
PATIENCE_SECONDS = 0.2  # a step that comes sooner is drawn without “Computing…” flashing first


class ChatScreen(Screen[None]):
    AUTO_FOCUS = "PromptBox"

    def __init__(self, settings: Settings, launch: Launch) -> None:
        super().__init__()
        self.settings = settings
        self.opener: Opener = Opener(self, launch)
        self.chat = Chat(self, Link(self, self.opener.loaded), Keeper(self, save=launch.save))
        self.stepper: Stepper = Stepper(self, self.chat)
        self.transcript, self.document = Transcript(self.chat, self.stepper), Document()
        self.panel, self.composer = Panel(self.chat, self.stepper, self.transcript), Composer()
        self._status = Drawing(partial(status_line, self.chat), id="status")
        self._notice = Static(markup=False, classes="notice")
        self._notice_timer: Timer | None = None
        self._redraw_due = False
        self.sender: Sender = Sender(self)
        bind_keys(self, settings.keys)

    def compose(self) -> ComposeResult:
        yield self._status
        yield Horizontal(self.transcript, self.document, self.panel, id="stage")
        yield self._notice
        yield self.composer
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        self.set_focus(self.composer.box)  # AUTO_FOCUS comes too late for the very first keys
        self.opener.start()

    def on_unmount(self) -> None:
        self.keep_typing()
        self.chat.stop()
        self.chat.keeper.flush()
        self.chat.link.close()

    # What the session needs of its listener.

    def redraw(self) -> None:
        if not self._redraw_due:
            self._redraw_due = True
            self.call_later(self._redraw)

    def _redraw(self, *, patient: bool = True) -> None:
        self._redraw_due, conversation = False, self.chat.conversation
        if not self.document.is_attached:
            return
        awaited = self.stepper.at_next and self.chat.busy and self.stepper.step is None
        if awaited and patient and not self.chat.link.progress:
            self.set_timer(PATIENCE_SECONDS, partial(self._redraw, patient=False))
            return
        if conversation.raw:
            self.document.show_branch(conversation.leaf)
        self.document.read_only = self.chat.writing is not None
        self.document.display = (
            conversation.raw and not self.stepper.active and not self.transcript.as_tokens
        )
        self.transcript.display = not self.document.display
        self.composer.box.placeholder = (
            "Add text at the cursor, and continue" if conversation.raw else "Ask anything"
        )
        for view in (self._status, self.transcript, self.panel):
            view.redraw()
        if isinstance(self.app.screen, InspectorScreen):
            self.app.screen.show_progress()

    def say(self, message: str, *, error: bool = False) -> None:
        if self._notice_timer:
            self._notice_timer.stop()
        if self._notice.is_attached:
            show_notice(self._notice, message, error=error)
            if message and not error:
                self._notice_timer = self.set_timer(NOTICE_SECONDS, lambda: self.say(""))

    def give_back(self, text: str) -> None:
        self.leave_step_mode()
        self.composer.set_text("\n".join(filter(None, (text, self.composer.message))))

    # Running actions.

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except GlasschatError as error:
            self.say(str(error), error=True)
        self.redraw()

    def run_guarded(self, job: Awaitable[None]) -> None:
        async def finish() -> None:
            with self.guarded():
                await job

        self.run_worker(finish())

    def action_do(self, name: str) -> None:
        action = actions.ACTIONS[name]
        if self.app.screen is not self:
            return
        self.say("")
        with self.guarded():
            if action.stepping and not self.stepper.active:  # chosen from the palette
                if self.chat.conversation.leaf.parent is None:
                    raise UsageError("That needs a reply to work on. Send a message first.")
                self.enter_step_mode()
            if inspect.isawaitable(job := action.run(self)):
                self.run_guarded(job)

    def action_pick(self, rank: int) -> None:
        self.say("")
        actions.stepping.pick_by_rank(self, rank)

    def copy(self, text: str) -> None:
        self.app.copy_to_clipboard(text)
        self.say("Sent to the terminal's clipboard. If it does not arrive, f10 exports to a file.")

    @on(Editor.Changed)
    def keep_typing(self) -> None:
        conversation = self.chat.conversation
        typed = self.composer.draft, self.document.text if conversation.raw else ""
        if typed != (conversation.draft, conversation.document):
            conversation.draft, conversation.document = typed
            self.chat.keeper.note(conversation)

    @on(PromptBox.Submitted)
    def _submit(self) -> None:
        self.say("")
        with self.guarded():
            self.sender.send()

    @on(PromptBox.LongPaste)
    def _attach_paste(self, event: PromptBox.LongPaste) -> None:
        async def attach() -> None:
            self.composer.attach(pasted := Attachment("pasted text", event.text))
            tokens = await actions.texts.count_tokens(self, event.text)
            self.composer.attachments = [
                a._replace(tokens=tokens) if a is pasted else a for a in self.composer.attachments
            ]
            self.composer.show_note()

        self.run_guarded(attach())

    def enter_step_mode(self) -> None:
        self.sender.keep_document_edits()
        self.stepper.enter()
        self.add_class("-stepping")
        self.set_focus(self.panel)
        self.redraw()

    def leave_step_mode(self) -> None:
        self.stepper.leave()
        self.remove_class("-stepping")
        self.transcript.follow()
        if self.focused is not self.document:
            self.set_focus(self.composer.box)
        self.redraw()

    def on_pointed(self, event: Pointed) -> None:
        stepper = self.stepper
        if (
            event.widget is self.panel
            and (candidate := self.panel.rows.get(event.row))
            and not self.chat.writing
        ):
            if not stepper.active:
                self.enter_step_mode()
            stepper.pick(lambda: candidate)
        elif event.widget is self.transcript and (found := self.transcript.locate(event.row)):
            view, row = found
            token = getattr(view.target_at(event.column, row), "index", None)
            if view.node.parent and (stepper.active or token is not None):
                if not stepper.active:
                    self.enter_step_mode()
                self.set_focus(self.panel)
                stepper.go_to(view.node, END if token is None else token)
