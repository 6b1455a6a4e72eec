"""Opens a conversation or a text file, and closes what was open before."""

from pathlib import Path

from glasschat.engine.options import ModelInfo
from glasschat.tui.conversations.attachments import Draft
from glasschat.tui.conversations.tree import Conversation
from glasschat.tui.files import TextFile
from glasschat.tui.launch import Launch
from glasschat.tui.session import document
from glasschat.tui.session.composition import Composition
from glasschat.tui.session.models import ModelSwitcher
from glasschat.tui.session.navigator import Navigator
from glasschat.tui.session.replies import ReplyWriter
from glasschat.tui.session.scheduling import BackgroundJob
from glasschat.tui.session.state import Spotlight, State
from glasschat.tui.session.storage import Storage
from glasschat.tui.session.tuning import Tuner
from glasschat.tui.settings import Setup


class ConversationSwitcher:
    def __init__(
        self,
        state: State,
        launch: Launch,
        storage: Storage,
        replies: ReplyWriter,
        navigator: Navigator,
        tuner: Tuner,
        models: ModelSwitcher,
    ) -> None:
        self._state = state
        self._launch = launch
        self._storage = storage
        self._replies = replies
        self._navigator = navigator
        self._tuner = tuner
        self._models = models
        self._wants_raw = launch.raw
        self.reading = BackgroundJob(state.notifier)

    async def open_first(self, setup: Setup) -> None:
        """The file or the stored chat that the app was started on, or else a new chat."""
        state = self._state
        launch = self._launch
        state.changes = setup.sampling
        state.conversation.system = setup.system or ""
        state.engine.options = setup.options
        if launch.file:
            await self.open_file(launch.file)
        elif launch.resume:
            await self.open_stored("last")
            if "system" in launch.flags:
                state.conversation.system = setup.system or ""

    async def adapt_to_model(self, info: ModelInfo) -> str:
        """Once one that writes has loaded. Returns anything that the user should be told."""
        conversation = self._state.conversation
        notice = ""
        if not conversation.root.children and not conversation.document:
            conversation.raw = self._wants_raw or not info.chat
        elif not info.chat and not conversation.raw:
            notice = await self._leave_chat_for(info)
        is_new = not conversation.setup and not conversation.root.children
        if self._models.was_chosen or is_new:
            self._replies.remember_setup()
            self._storage.note(self._state.conversation)
        await self._navigator.refresh(scores_too=True)
        return notice

    async def _leave_chat_for(self, info: ModelInfo) -> str:
        if not self._models.was_chosen:
            return self._models.cannot_chat(info)
        await self.start_afresh()
        return (
            f"{info.name} has no chat template, so it continues plain text. The chat is under "
            f"{self._state.keymap['history']}."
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
        self._models.was_chosen = False
        await self._navigator.refresh(scores_too=True)

    async def start_afresh(self, text: str = "") -> None:
        """Whatever is being typed comes along."""
        state = self._state
        await self._replies.stop()
        unsent = state.composition.unsent
        state.composition = Composition(Draft())
        self._replies.store_unsent()
        setup = self._models.configured()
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
            if not stored.raw:
                self._wants_raw = False
            await self._models.restore_setup()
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
