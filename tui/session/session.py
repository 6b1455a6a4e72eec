"""Joins the parts that change the state, behind one queue of intents."""

from dataclasses import replace
from typing import Any

from glasschat.engine.service.client import EngineClient
from glasschat.tui.conversations.tree import Conversation
from glasschat.tui.keymap import Keymap
from glasschat.tui.launch import Launch
from glasschat.tui.session.drafting import Drafter
from glasschat.tui.session.editing import ModelEditor
from glasschat.tui.session.engine import EngineConnection, StartEngine
from glasschat.tui.session.history import HistoryEditor
from glasschat.tui.session.models import ModelSwitcher
from glasschat.tui.session.navigator import Navigator
from glasschat.tui.session.notices import Notifier
from glasschat.tui.session.reading_ahead import AheadReader
from glasschat.tui.session.replies import ReplyWriter
from glasschat.tui.session.sampling import SampleBrancher
from glasschat.tui.session.scheduling import Intent, IntentQueue
from glasschat.tui.session.sender import Sender
from glasschat.tui.session.state import State
from glasschat.tui.session.stepper import Stepper
from glasschat.tui.session.storage import Storage
from glasschat.tui.session.switching import ConversationSwitcher
from glasschat.tui.session.tuning import Tuner
from glasschat.tui.settings import Settings
from glasschat.tui.settings_writer import save_setting
from glasschat.weights.common.errors import UsageError


class Session:
    """Screens read `state`, and `submit` calls to the parts, which alone may change it."""

    def __init__(
        self, settings: Settings, launch: Launch, start_engine: StartEngine = EngineClient
    ) -> None:
        self.settings = settings
        self._launch = launch
        keymap = Keymap(settings.keys)
        notifier = Notifier()
        engine = EngineConnection(notifier, keymap, start_engine)
        self.state = state = State(keymap, notifier, engine, Conversation(raw=launch.raw))
        self.intents = IntentQueue(notifier)
        self.storage = storage = Storage(
            save=launch.save,
            on_status=notifier.changed,
            on_problem=self._storage_failed,
            on_deleted=self._deleted_elsewhere,
        )
        self.replies = replies = ReplyWriter(state, storage, self._reply_finished)
        self.navigator = navigator = Navigator(state, replies)
        self.stepper = Stepper(state, replies, navigator)
        self.drafter = Drafter(state, storage, replies, navigator)
        self.sender = Sender(state, storage, replies, navigator, self.drafter)
        self.reader = AheadReader(state, replies)
        self.tuner = Tuner(state, settings, storage, replies, navigator)
        self.model_editor = ModelEditor(state, storage, replies, navigator)
        self.samples = SampleBrancher(state, replies, navigator)
        self.models = models = ModelSwitcher(
            state, settings, launch, storage, replies, navigator, self.tuner, self._load_ended
        )
        self.switcher = ConversationSwitcher(
            state, launch, storage, replies, navigator, self.tuner, models
        )
        self.history = HistoryEditor(state, storage, replies, self.switcher)

    @property
    def busy(self) -> bool:
        return not self.intents.idle or self.replies.background.running

    def start(self) -> None:
        self.intents.submit(self._start, cancellable=False)

    async def _start(self) -> None:
        await self.storage.open()
        setup = await self.models.first_setup()
        with self.state.notifier.reporting():
            await self.switcher.open_first(setup)
        self.models.load_first(setup.options)

    def submit(self, intent: Intent) -> None:
        """Something that the user asks for. It clears the last notice."""

        def carry_out() -> object:
            self.state.notifier.notice = None
            return intent()

        self.intents.submit(carry_out)

    async def close(self) -> None:
        """Saving is left to `storage.close`."""
        self.intents.close()
        await self.intents.join()
        await self.drafter.counting.stop()
        await self.switcher.reading.stop()
        await self.models.remembering.join()
        await self.replies.suspend()
        self.state.engine.close()
        self.reader.stop()

    # What happens by itself takes its turn in the queue, too.

    def _storage_failed(self, problem: str) -> None:
        hint = f"{self.state.keymap['export']} exports it."
        self.state.notifier.say(f"{problem} {hint}", error=True)

    def _deleted_elsewhere(self, conversation: Conversation) -> None:
        self.intents.submit(lambda: self.history.deleted_elsewhere(conversation))

    def _reply_finished(self) -> None:
        self.intents.submit(self._go_on_after_reply)

    async def _go_on_after_reply(self) -> None:
        if not self.replies.background.running:
            await self.navigator.fetch()  # one that met its token limit has a next token to show
        await self.sender.send_next()

    def _load_ended(self) -> None:
        self.intents.submit(self._use_model)

    async def _use_model(self) -> None:
        engine = self.state.engine
        if info := engine.info:
            notices = [self.models.take_notice(), *info.notices]
            if not engine.has_encoder:  # that has a page of its own, and leaves the chat as it is
                notices.append(await self.switcher.adapt_to_model(info))
                await self.models.remember()
            if any(notices):
                self.state.notifier.say(" ".join(filter(None, notices)))
            await self.drafter.count_tokens()
            await self.sender.send_next()
        elif not engine.loading:
            await self.replies.stop()

    # Intents whose meaning depends on the mode.

    async def stop(self) -> None:
        state = self.state
        if state.running:
            await self.navigator.pause()
        elif state.stepping:
            await self.navigator.leave_step_mode()
        elif state.composition.replaces:
            self.drafter.give_up_edit()
        elif state.composition.queued:
            await self.replies.stop()
        elif state.engine.loading:
            state.engine.close()
            state.notifier.say(f"Loading was cancelled. {state.engine.remedy}")

    async def toggle_step_mode(self) -> None:
        state = self.state
        if state.stepping:
            await self.navigator.leave_step_mode()
        elif not state.writing and self.sender.has_something:
            await self.sender.send(paused=True)
        elif state.conversation.leaf.parent:
            await self.navigator.enter_step_mode()
        else:
            raise UsageError(
                f"Type a message first. {state.keymap['step_mode']} then sends it, paused before "
                "the first token."
            )

    async def regenerate(self) -> None:
        engine = self.state.engine
        if engine.info is None and not engine.loading:
            self.models.load(engine.options, engine.edits)
        else:
            await self.sender.regenerate()

    def set_display(self, **changes: Any) -> None:
        self.state.display = replace(self.state.display, **changes)

    def set_theme(self, name: str) -> None:
        self.settings.theme = name
        if self._launch.save:
            save_setting("theme", name)
