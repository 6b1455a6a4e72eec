"""Which model is loaded, with which settings: by the flags, by choice, or by a stored chat."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from glasschat.engine.edits import UNEDITED, ModelEdits
from glasschat.engine.options import ModelInfo, ModelOptions
from glasschat.tui.conversations.database import StoreError
from glasschat.tui.launch import Launch
from glasschat.tui.remembered import (
    MODEL_FLAGS,
    last_model,
    remember_model,
    same_model_options,
    setup_for,
)
from glasschat.tui.session.navigator import Navigator
from glasschat.tui.session.replies import ReplyWriter
from glasschat.tui.session.scheduling import BackgroundJob
from glasschat.tui.session.state import State
from glasschat.tui.session.storage import Storage
from glasschat.tui.session.tuning import Tuner
from glasschat.tui.settings import EDIT_FLAGS, Settings, Setup, edits_from


class ModelSwitcher:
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
        self._notice = ""  # kept until the model has loaded
        self.was_chosen = False  # in the app, since this conversation was opened
        self.remembering = BackgroundJob(state.notifier)
        self.server = settings.setup(launch.flags).options.server  # stays on offer in the picker

    def _flags_without(self, names: Collection[str]) -> dict[str, Any]:
        return {name: value for name, value in self._flags.items() if name not in names}

    def configured(self) -> Setup:
        """What the flags and the settings file say for the model in use."""
        names = ("model", "revision", "adapter", "server")
        naming = {name: getattr(self._state.engine.options, name) for name in names}
        return self._settings.setup(self._flags_without(MODEL_FLAGS) | naming)

    async def first_setup(self) -> Setup:
        """Where the flags name no model, that of the last run is taken."""
        flags = self._flags
        if not (flags.keys() & {"model", "adapter"} or self.server or self._launch.tour):
            with suppress(StoreError):  # opening the store has told of it
                flags = await self._storage.call(lambda s: last_model(s, self._settings)) | flags
        return self._settings.setup(flags)

    def load_first(self, options: ModelOptions) -> None:
        """Unless a reopened chat is loading its own."""
        if not self._state.engine.loading:
            edits = UNEDITED
            with self._state.notifier.reporting():
                edits = edits_from(self._flags)
            self.load(options, edits)
        # From here on, edits are changed in the app, or come with a stored chat.
        self._flags = self._flags_without(EDIT_FLAGS)

    def load(self, options: ModelOptions, edits: ModelEdits) -> None:
        self._state.speed = None
        self._state.engine.load(options, edits, self._on_load_ended)

    async def switch(self, model: str, server: str | None = None) -> None:
        engine = self._state.engine
        if (model, server) == (engine.options.full_name, engine.options.server):
            if engine.info is None and not engine.loading:
                self.load(engine.options, engine.edits)
            return
        await self._replies.stop()
        self._flags = self._flags_without(MODEL_FLAGS)
        setup = self._settings.setup(self._flags | {"model": model, "server": server})
        # Settings that came with the last model go with it. The chat's own stay.
        left = self.configured()
        own = {name: v for name, v in self._state.changes.items() if v != left.sampling.get(name)}
        self._state.changes = self._tuner.with_changes_by_hand(setup.sampling, own)
        conversation = self._state.conversation
        if not conversation.root.children and conversation.system == (left.system or ""):
            conversation.system = setup.system or ""
        self.was_chosen = True
        self._notice = "The edits were the last model's, and are gone." if engine.edits else ""
        self.load(setup.options, UNEDITED)
        await self._navigator.refresh(scores_too=True)

    def take_notice(self) -> str:
        notice = self._notice
        self._notice = ""
        return notice

    async def remember(self) -> None:
        """As the model for the next run to begin with."""
        options = self._state.engine.options

        async def store_it() -> None:
            with suppress(StoreError):  # a save that fails will tell of it
                await self._storage.call(lambda s: remember_model(s, options, self._settings))

        if not options.server and not self._launch.tour:
            await self.remembering.start(store_it)

    def cannot_chat(self, info: ModelInfo) -> str:
        return (
            f"{info.name} has no chat template, so it cannot go on with this chat. "
            f"{self._state.keymap['models']} chooses another model."
        )

    async def restore_setup(self) -> None:
        """The model and the settings that the open conversation remembers."""
        state = self._state
        conversation = state.conversation
        engine = state.engine
        unfit = engine.info if engine.info and not (engine.info.chat or conversation.raw) else None
        flags = self._flags_without(MODEL_FLAGS) if unfit else self._flags
        setup, notice = setup_for(conversation, self._settings, flags, engine.options)
        state.changes = (setup or self.configured()).sampling
        in_use = engine.info is not None or engine.loading
        if setup and not (in_use and same_model_options(setup.options, engine.options)):
            self.server = setup.options.server or self.server
            self.load(setup.options, edits_from(flags, setup.edits))
        else:
            await self._restore_edits(edits_from(flags, setup.edits if setup else UNEDITED))
            if unfit:
                notice = f"{notice} {self.cannot_chat(unfit)}".strip()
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
