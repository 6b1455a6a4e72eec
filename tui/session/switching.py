"""Opens conversations, files and models, and closes what was open before."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from glasschat.engine.edits import UNEDITED, ModelEdits
from glasschat.engine.options import ModelInfo, ModelOptions
from glasschat.tui.conversations.attachments import Draft
from glasschat.tui.conversations.database import StoreError
from glasschat.tui.conversations.tree import Conversation
from glasschat.tui.files import TextFile
from glasschat.tui.launch import Launch
from glasschat.tui.remembered import (
    MODEL_FLAGS,
    last_model,
    remember_model,
    same_model_options,
    setup_for,
)
from glasschat.tui.session import document
from glasschat.tui.session.composition import Composition
from glasschat.tui.session.navigator import Navigator
from glasschat.tui.session.replies import ReplyWriter
from glasschat.tui.session.scheduling import BackgroundJob
from glasschat.tui.session.state import Spotlight, State
from glasschat.tui.session.storage import Storage
from glasschat.tui.session.tuning import Tuner
from glasschat.tui.settings import EDIT_FLAGS, Settings, Setup, edits_from


class Switcher:
    def __init__(
        self,
        state: State,
        settings: Settings,
        launch: Launch,
        storage: Storage,
        replies: ReplyWriter,
        navigator: Navigator,
        tuner: Tuner,
        on_load_ended: Callable[[], None],
    ) -> None:
        self._state = state
        self._settings = settings
        self._launch = launch
        self._storage = storage
        self._replies = replies
        self._navigator = navigator
        self._tuner = tuner
        self._on_load_ended = on_load_ended
        self._flags = launch.flags  # those that still hold
        self._wants_raw = launch.raw
        self._model_was_chosen = False  # in the app, since this conversation was opened
        self._notice = ""  # kept until the model has loaded
        self.remembering = BackgroundJob(state.notifier)
        self.reading = BackgroundJob(state.notifier)
        self.server = settings.setup(launch.flags).options.server  # stays on offer in the picker

    def _without_model_flags(self) -> dict[str, Any]:
        return {name: value for name, value in self._flags.items() if name not in MODEL_FLAGS}

    def _configured(self, options: ModelOptions) -> Setup:
        """What the flags and the settings file say for that model."""
        names = ("model", "revision", "adapter", "server")
        naming = {name: getattr(options, name) for name in names}
        return self._settings.setup(self._without_model_flags() | naming)

    async def start(self) -> None:
        launch = self._launch
        flags = self._flags
        await self._storage.open()
        if not (flags.keys() & {"model", "adapter"} or self.server or launch.tour):
            with suppress(StoreError):  # `open` has told of it
                flags = await self._storage.call(lambda s: last_model(s, self._settings)) | flags
        setup = self._settings.setup(flags)
        self._state.changes = setup.sampling
        self._state.conversation.system = setup.system or ""
        self._state.engine.options = setup.options
        with self._state.notifier.reporting():
            if launch.file:
                await self.open_file(launch.file)
            elif launch.resume:
                await self.open_stored("last")
                if "system" in flags:
                    self._state.conversation.system = setup.system or ""
        if not self._state.engine.loading:
            edits = UNEDITED
            with self._state.notifier.reporting():
                edits = edits_from(flags)
            self.load(setup.options, edits)
        # From here on, edits are changed in the app, or come with a stored chat.
        self._flags = {name: v for name, v in self._flags.items() if name not in EDIT_FLAGS}

    def load(self, options: ModelOptions, edits: ModelEdits) -> None:
        self._state.speed = None
        self._state.engine.load(options, edits, self._on_load_ended)

    async def switch_model(self, model: str, server: str | None = None) -> None:
        engine = self._state.engine
        if (model, server) == (engine.options.full_name, engine.options.server):
            if engine.info is None and not engine.loading:
                self.load(engine.options, engine.edits)
            return
        await self._replies.stop()
        self._flags = self._without_model_flags()
        setup = self._settings.setup(self._flags | {"model": model, "server": server})
        # Settings that came with the last model go with it. The chat's own stay.
        left = self._configured(engine.options)
        own = {name: v for name, v in self._state.changes.items() if v != left.sampling.get(name)}
        self._state.changes = self._tuner.with_changes_by_hand(setup.sampling, own)
        conversation = self._state.conversation
        if not conversation.root.children and conversation.system == (left.system or ""):
            conversation.system = setup.system or ""
        self._model_was_chosen = True
        self._notice = "The edits were the last model's, and are gone." if engine.edits else ""
        self.load(setup.options, UNEDITED)
        await self._navigator.refresh(scores_too=True)

    async def adapt_to_model(self, info: ModelInfo) -> list[str]:
        """Once it has loaded. Returns what the user should be told."""
        state = self._state
        conversation = state.conversation
        notices = [self._notice, *info.notices]
        self._notice = ""
        if info.kind == "encoder":  # it has a page of its own, and leaves the chat as it is
            return [notice for notice in notices if notice]
        if not conversation.root.children and not conversation.document:
            conversation.raw = self._wants_raw or not info.chat
        elif not info.chat and not conversation.raw:
            notices.append(await self._leave_chat_for(info))
        is_new = not conversation.setup and not conversation.root.children
        if self._model_was_chosen or is_new:
            self._replies.remember_setup()
            self._storage.note(state.conversation)
        await self._navigator.refresh(scores_too=True)
        options = state.engine.options
        if not options.server and not self._launch.tour:
            await self.remembering.start(lambda: self._remember_model(options))
        return [notice for notice in notices if notice]

    async def _remember_model(self, options: ModelOptions) -> None:
        with suppress(StoreError):  # a save that fails will tell of it
            await self._storage.call(lambda store: remember_model(store, options, self._settings))

    async def _leave_chat_for(self, info: ModelInfo) -> str:
        if not self._model_was_chosen:
            return self._cannot_chat(info)
        await self.start_afresh()
        return (
            f"{info.name} has no chat template, so it continues plain text. The chat is under "
            f"{self._state.keymap['history']}."
        )

    def _cannot_chat(self, info: ModelInfo) -> str:
        return (
            f"{info.name} has no chat template, so it cannot go on with this chat. "
            f"{self._state.keymap['models']} chooses another model."
        )

    async def _show(self, conversation: Conversation) -> None:
        state = self._state
        await self._replies.stop()
        await self._navigator.leave_step_mode()
        state.conversation = conversation
        draft = Draft.from_message(conversation.draft, conversation.draft_attached)
        state.composition = Composition(draft)
        state.caret = document.end_of(conversation.document)
        state.file = None
        state.fork = None
        state.spotlight = None
        state.speed = None
        self._model_was_chosen = False
        await self._navigator.refresh(scores_too=True)

    async def start_afresh(self, text: str = "") -> None:
        """Whatever is being typed comes along."""
        state = self._state
        await self._replies.stop()
        unsent = state.composition.unsent
        state.composition = Composition(Draft())
        self._replies.store_unsent()
        setup = self._configured(state.engine.options)
        info = state.engine.info
        raw = self._wants_raw or bool(info and not info.chat)
        await self._show(Conversation(system=setup.system or "", raw=raw, document=text))
        state.changes = self._tuner.with_changes_by_hand(setup.sampling)
        self._replies.remember_setup()  # it may be left as a draft, with no reply
        state.composition.show(unsent)
        self._replies.store_unsent()
        self._storage.note(state.conversation)

    async def switch_mode(self) -> None:
        self._wants_raw = not self._state.conversation.raw
        await self.start_afresh()

    async def open_file(self, path: Path) -> None:
        file = TextFile(path)
        text = file.load()
        self._wants_raw = True
        await self.start_afresh(text)
        self._state.file = file

    def save_file(self, file: TextFile) -> None:
        file.save(self._state.conversation.document)
        self._state.file = file
        self._state.notifier.say(f"Saved {file.path}.")

    async def open_stored(self, name: str, hit: str = "", word: str = "") -> None:
        """With its own model and settings, and at the message whose id is `hit`."""
        state = self._state
        stored = await self._storage.load(name)
        if stored.id != state.conversation.id or self._has_grown_elsewhere(stored):
            await self._show(stored)
            await self._restore_setup()
            await self.reading.start(lambda: self._storage.read_steps(stored))
        if node := next((node for node in state.conversation.walk() if node.id == hit), None):
            if node not in state.conversation.path():
                await self._replies.stop()
                await self._navigator.leave_step_mode()
                self._navigator.keep_edits()
                state.conversation.select(node)
                self._replies.tree_changed()
            state.spotlight = Spotlight(node, word)

    def _has_grown_elsewhere(self, stored: Conversation) -> bool:
        """Whether the shell or another window has added to the open conversation."""
        known = {node.id for node in self._state.conversation.walk()}
        return not self._state.writing and any(node.id not in known for node in stored.walk())

    async def _restore_setup(self) -> None:
        state = self._state
        conversation = state.conversation
        engine = state.engine
        if not conversation.raw:
            self._wants_raw = False
        unfit = engine.info if engine.info and not (engine.info.chat or conversation.raw) else None
        flags = self._without_model_flags() if unfit else self._flags
        setup, notice = setup_for(conversation, self._settings, flags, engine.options)
        configured = self._configured(engine.options)
        state.changes = (setup or configured).sampling
        in_use = engine.info is not None or engine.loading
        if setup and not (in_use and same_model_options(setup.options, engine.options)):
            self.server = setup.options.server or self.server
            self.load(setup.options, edits_from(flags, setup.edits))
        else:
            await self._restore_edits(edits_from(flags, setup.edits if setup else UNEDITED))
            if unfit:
                notice = f"{notice} {self._cannot_chat(unfit)}".strip()
        self._notice = "" if engine.info else notice
        if notice:
            state.notifier.say(notice)

    async def _restore_edits(self, edits: ModelEdits) -> None:
        engine = self._state.engine
        if edits == engine.edits:
            return
        if engine.info:
            await engine.edit_if_possible(edits)
        elif engine.loading:
            self.load(engine.options, edits)
        else:
            engine.edits = edits

    async def rename(self, conversation_id: str, title: str) -> None:
        await self._storage.rename(conversation_id, title)
        if conversation_id == self._state.conversation.id:
            self._state.conversation.title = title

    async def delete(self, conversation_id: str) -> Conversation:
        """Returns a copy, with which to undo it."""
        is_open = conversation_id == self._state.conversation.id
        if is_open:
            await self._replies.stop()
        copy = await self._storage.delete(conversation_id)
        if is_open:
            self._state.composition = Composition(Draft())
            await self.start_afresh()
        return copy

    def restore(self, copy: Conversation) -> None:
        self._storage.note(copy, now=True)

    async def deleted_elsewhere(self, conversation: Conversation) -> None:
        """A message that was sent too late to be stored goes back to the box."""
        if conversation is not self._state.conversation:
            return
        await self.start_afresh()
        for node in reversed(conversation.path()):
            too_late = node.ours and node.created > conversation.updated
            if too_late and node.role == "user" and not conversation.raw:
                self._state.composition.give_back(Draft.from_message(node.text, node.attached))
        self._replies.store_unsent()
        self._state.notifier.say("That conversation was deleted outside this window.")
