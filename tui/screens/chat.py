"""The main screen. It joins the session to its widgets; what keys do is in `actions`."""

import inspect
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from textual import on
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.screen import Screen
from textual.timer import Timer
from textual.widgets import Footer, Static

from glasschat.engine.options import ModelInfo
from glasschat.engine.service.requests import Place
from glasschat.tui import actions
from glasschat.tui.conversations.tree import Conversation, Node
from glasschat.tui.files import TextFile
from glasschat.tui.launch import MODEL_FLAGS, Launch, last_model, remember_model
from glasschat.tui.screens.dialogs import show_notice
from glasschat.tui.screens.inspector.screen import InspectorScreen
from glasschat.tui.screens.keys import bind_keys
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
from glasschat.weights.errors import GlasschatError, UsageError

NOTICE_SECONDS = 6


class ChatScreen(Screen[None]):
    AUTO_FOCUS = "PromptBox"

    def __init__(self, settings: Settings, launch: Launch) -> None:
        super().__init__()
        self.settings, self._launch = settings, launch
        self.chat = Chat(self, Link(self, self._loaded), Keeper(self, save=launch.save))
        self.stepper: Stepper = Stepper(self, self.chat)
        self.transcript, self.document = Transcript(self.chat, self.stepper), Document()
        self.panel, self.composer = Panel(self.chat, self.stepper, self.transcript), Composer()
        self._status = Drawing(partial(status_line, self.chat), id="status")
        self._notice = Static(markup=False, classes="notice")
        self._notice_timer: Timer | None = None
        self._redraw_due = False
        self._tour = launch.tour
        self.wants_raw = launch.raw
        self.waiting_to_send = False
        bind_keys(self, settings.keys)

    def compose(self) -> ComposeResult:
        yield self._status
        yield Horizontal(self.transcript, self.document, self.panel, id="stage")
        yield self._notice
        yield self.composer
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        launch, keeper, flags = self._launch, self.chat.keeper, self._launch.flags
        with keeper.guarded():
            self.composer.box.sent = keeper.store.recent_prompts()
            if not flags.keys() & {"model", "server"} and not launch.tour:
                flags = last_model(keeper.store, self.settings) | flags
        setup = self.settings.setup(flags)
        self.chat.changes = setup.sampling
        self.open_conversation(Conversation(system=setup.system or "", raw=launch.raw))
        with self.guarded():
            if launch.file:
                self.open_file(launch.file)
            elif launch.resume:
                self.open_conversation(keeper.store.load("last"))
                if "system" in flags:
                    self.chat.conversation.system = setup.system or ""
        if keeper.problem:
            self.say(f"{keeper.problem} Until then nothing is saved, but f10 exports.", error=True)
        self.call_after_refresh(self.chat.link.load, setup.options)

    def on_unmount(self) -> None:
        self._keep_typing()
        self.chat.stop()
        self.chat.keeper.flush()
        self.chat.link.close()

    # What the session needs of its listener.

    def redraw(self) -> None:
        if not self._redraw_due:
            self._redraw_due = True
            self.call_later(self._redraw)

    def _redraw(self) -> None:
        self._redraw_due, conversation = False, self.chat.conversation
        if not self.document.is_attached:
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

    async def _finish(self, job: Awaitable[None]) -> None:
        with self.guarded():
            await job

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
                self.run_worker(self._finish(job))

    def action_pick(self, rank: int) -> None:
        self.say("")
        actions.stepping.pick_by_rank(self, rank)

    def copy(self, text: str) -> None:
        self.app.copy_to_clipboard(text)
        self.say("Sent to the terminal's clipboard. If it does not arrive, f10 exports to a file.")

    # Models and conversations.

    def _loaded(self, info: ModelInfo) -> None:
        conversation, options = self.chat.conversation, self.chat.link.options
        if not options.server and not self._tour:
            with self.chat.keeper.guarded():
                remember_model(self.chat.keeper.store, options, self.settings)
        if not conversation.root.children and not conversation.document:
            conversation.raw = self.wants_raw or not info.chat
        elif not info.chat and not conversation.raw:
            self.start_afresh(keep_draft=True)
            self.say(
                f"{info.name} has no chat template, so it continues plain text. The chat is under ctrl+o."
            )
        if self._tour:
            self.run_worker(self._finish(actions.views.tour(self, self._tour)))
            self._tour = None
        elif self.waiting_to_send:
            self._submit()
        self.stepper.settings_changed()

    def switch_model(self, model: str) -> None:
        flags = {
            name: value for name, value in self._launch.flags.items() if name not in MODEL_FLAGS
        }
        setup = self.settings.setup(flags | {"model": model})
        self.chat.stop()
        self.chat.changes, self.chat.upcoming = self.chat.changes | setup.sampling, None
        self.stepper.forget_scores()
        self.chat.link.load(setup.options)

    def open_conversation(self, conversation: Conversation) -> None:
        self.chat.open(conversation)
        self.leave_step_mode()
        self.stepper.forget_scores()
        self.composer.reset(conversation.draft)
        self.document.file = None
        self.document.open(conversation.document, conversation.leaf)

    def start_afresh(self, *, keep_draft: bool = False, document: str = "") -> None:
        old, info = self.chat.conversation, self.chat.link.info
        self._keep_typing()
        draft, old.draft = (old.draft, "") if keep_draft else ("", old.draft)
        raw = self.wants_raw or bool(info and not info.chat)
        self.chat.keeper.note(old)
        self.open_conversation(
            Conversation(system=old.system, raw=raw, draft=draft, document=document)
        )
        self.chat.changed()

    def open_file(self, path: Path) -> None:
        file = TextFile(path)
        text, self.wants_raw = file.load(), True
        self.start_afresh(keep_draft=True, document=text)
        self.document.file = file
        self.call_after_refresh(self.document.focus)

    @on(Editor.Changed)
    def _keep_typing(self) -> None:
        conversation = self.chat.conversation
        typed = self.composer.draft, self.document.text if conversation.raw else ""
        if typed != (conversation.draft, conversation.document):
            conversation.draft, conversation.document = typed
            self.chat.keeper.note(conversation)

    # Sending and stepping.

    @property
    def has_something_to_send(self) -> bool:
        return bool(self.composer.message.strip()) or (
            self.chat.conversation.raw and not self.document.untouched
        )

    @on(PromptBox.Submitted)
    def _submit(self) -> None:
        self.say("")
        with self.guarded():
            self.send()

    @on(PromptBox.LongPaste)
    def _attach_paste(self, event: PromptBox.LongPaste) -> None:
        async def attach() -> None:
            self.composer.attach(pasted := Attachment("pasted text", event.text))
            tokens = await actions.texts.count_tokens(self, event.text)
            self.composer.attachments = [
                a._replace(tokens=tokens) if a is pasted else a for a in self.composer.attachments
            ]
            self.composer.show_note()

        self.run_worker(self._finish(attach()))

    def send(self, *, paused: bool = False) -> None:
        chat, composer, text = self.chat, self.composer, self.composer.message
        self.waiting_to_send = chat.link.loading and bool(text.strip())
        if self.waiting_to_send:
            self.say("This will be sent when the model is ready. esc holds it back.")
            return
        edited = composer.editing
        if chat.conversation.raw:
            self.continue_document(text, paused=paused)
        elif not text.strip():
            raise UsageError("The message is empty. Type something first.")
        elif edited and edited.parent and edited.role == "assistant":
            chat.stop()
            reply = chat.new_reply(edited.parent)
            chat.enqueue(lambda: chat.write(reply, (text,), count=0))
        else:
            chat.send(
                text,
                edited.parent if edited and edited.parent else chat.conversation.leaf,
                paused=paused,
            )
            if composer.box.text and composer.box.sent[-1:] != [composer.box.text]:
                composer.box.sent.append(composer.box.text)
        composer.finish()
        self.leave_step_mode()
        if paused:
            self.enter_step_mode()

    def continue_document(self, added: str = "", *, paused: bool = False) -> None:
        chat, leaf = self.chat, self.chat.conversation.leaf
        chat.link.ready()
        self.document.show_branch(leaf)
        text = self.document.split_at_cursor() + added
        if not text:
            raise UsageError("There is no text before the cursor to continue. Type some.")
        if text == chat.conversation.prompt(leaf, "") and self.stepper.can_grow(leaf):
            chat.stop()
            chat.enqueue(lambda: chat.resume(leaf, 0 if paused else None))
        else:
            chat.send(text, chat.conversation.root, paused=paused, typed="")

    def keep_document_edits(self) -> None:
        """Showing another branch replaces the editor's text, so hand edits become a branch first."""
        conversation = self.chat.conversation
        if conversation.raw and not self.document.untouched and self.document.text:
            self.chat.stop()
            self.document.move_cursor(self.document.document.end)
            conversation.add(conversation.root, Node("user", self.document.split_at_cursor()))
            self.chat.changed()

    def enter_step_mode(self) -> None:
        self.keep_document_edits()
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

    def place_at_cursor(self, *, generated: bool = True) -> Place:
        """Pauses, since the engine does one thing at a time."""
        chat, stepper, info = self.chat, self.stepper, self.chat.link.ready()
        node = stepper.reply() if generated else stepper.node
        if info.spec is None:
            raise UsageError(
                "A server cannot supply this view. Load a model on this machine with ctrl+l."
            )
        if node.parent is None:
            raise UsageError(
                "There is nothing to look at yet. Send a message first, or run `glasschat tour`."
            )
        if chat.writing or stepper.playing:
            stepper.pause()
        if node.role == "assistant" and chat.knows_tokens(node, info):
            return chat.place(node, stepper.index)
        if generated:
            raise UsageError("Another model wrote this reply. Press t to type a continuation.")
        return chat.place_after(node)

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
            token = view.token_at(event.column, row)
            if view.node.parent and (stepper.active or token is not None):
                if not stepper.active:
                    self.enter_step_mode()
                self.set_focus(self.panel)
                stepper.go_to(view.node, END if token is None else token)
