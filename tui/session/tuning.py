"""Changes how replies are made: the sampling settings and the system prompt."""

from collections.abc import Mapping
from typing import Any

from glasschat.engine.sampling.settings import SETTINGS, SettingError, spelled, with_preset
from glasschat.engine.service.requests import CheckSettings
from glasschat.engine.steps import Step, check_text
from glasschat.tui.conversations.tree import Node
from glasschat.tui.remembered import remember_sampling
from glasschat.tui.sampling_text import from_text, to_text
from glasschat.tui.session.navigator import Navigator
from glasschat.tui.session.replies import ReplyWriter
from glasschat.tui.session.state import State
from glasschat.tui.session.storage import Storage
from glasschat.tui.settings import Settings, layered, setting_name
from glasschat.tui.settings_writer import save_defaults, save_setting
from glasschat.weights.common.errors import UsageError

HOTTEST = SETTINGS["temperature"].high


class Tuner:
    def __init__(
        self,
        state: State,
        settings: Settings,
        storage: Storage,
        replies: ReplyWriter,
        navigator: Navigator,
    ) -> None:
        self._state = state
        self._settings = settings
        self._storage = storage
        self._replies = replies
        self._navigator = navigator
        # Made since the app started. None stands for a return to the model's default.
        self._by_hand: dict[str, Any] = {}
        self._suspended: Node | None = None

    def with_changes_by_hand(
        self, configured: Mapping[str, Any], own: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """For a new chat; or for another model, in a chat that has settings of its `own`."""
        changes = layered(configured, self._by_hand, own or {})
        return {name: value for name, value in changes.items() if value is not None}

    def replace(self, changes: Mapping[str, Any]) -> None:
        state = self._state
        state.sampling_with(changes)
        for name in changes.keys() | state.changes.keys():
            if changes.get(name) != state.changes.get(name):
                self._by_hand[name] = changes.get(name)
        state.changes = dict(changes)
        if state.conversation.setup:  # its own model stays, whichever is loaded, if any
            remember_sampling(state.conversation, changes)
        else:
            self._replies.remember_setup()
        self._storage.note(state.conversation)

    async def change(self, name: str, text: str) -> None:
        state = self._state
        info = state.engine.info
        value = from_text(name, text)
        changes = {**state.changes, name: value}
        sampling = state.sampling_with(changes)
        if info and name in info.unavailable:
            # Alone, so that several can be switched off one after another.
            await state.engine.ask(CheckSettings(state.sampling_with({name: value})))
        elif info and info.spec and SETTINGS[name].kind in (str, tuple):
            await state.engine.ask(CheckSettings(sampling))
        self.replace(changes)

    async def begin(self) -> None:
        """A reply that is running waits for `end`, and then goes on with the new settings."""
        self._suspended = await self._replies.suspend()

    async def end(self) -> None:
        reply = self._suspended
        self._suspended = None
        if reply and self._state.engine.info:
            self._state.next_token = None
            await self._replies.run(reply, lambda: self._replies.resume(reply))
        else:
            await self._navigator.refresh()

    async def set_from_command(self, typed: str) -> None:
        """Such as `temperature 0.2`, `top-k=5` or `preset greedy`."""
        word = typed.replace("=", " ").split(maxsplit=1)[0] if typed.strip("= ") else typed
        name = setting_name(word)
        text = typed.removeprefix(word).lstrip().removeprefix("=").lstrip()
        if name not in SETTINGS and name != "preset":
            names = ", ".join(map(spelled, SETTINGS))
            raise SettingError(
                name, f"There is no setting {word!r:.40}. Choose from preset, {names}."
            )
        await self.begin()
        try:
            if name == "preset":
                self.replace({**self._state.changes, **with_preset({"preset": text})})
            else:
                await self.change(name, text)
                text = to_text(getattr(self._state.sampling, name))
        finally:
            await self.end()
        self._state.notifier.say(f"{spelled(name)} is now {text or 'unset'}.")

    async def change_temperature(self, change: float) -> None:
        state = self._state
        temperature = min(HOTTEST, max(0.0, round(state.sampling.temperature + change, 2)))
        self.replace({**state.changes, "temperature": float(temperature)})
        await self._navigator.refresh()
        if not state.at_next:
            state.notifier.say(
                f"Temperature is {temperature:g} from now on. {state.keymap['sampling']} shows "
                "what it would do to this token."
            )

    async def preview(self) -> Step | None:
        """What today's settings do to the token at the cursor."""
        state = self._state
        if state.node.role != "assistant":
            return None
        return await self._replies.peek(state.node, state.index)

    def save_as_default(self) -> None:
        state = self._state
        options = state.engine.options
        model = "" if options.server and not options.model else options.full_name
        # An older chat has every setting. This model's own values must not bind all others.
        chosen = (
            self._by_hand.keys() | self._settings.setup({"model": model or None}).sampling.keys()
        )
        own = state.sampling_with({})
        changes = {
            name: value
            for name, value in state.changes.items()
            if name in chosen or value != getattr(own, name)
        }
        save_defaults(self._settings, changes, model)
        state.notifier.say("These sampling settings are now the default, in the settings file.")

    async def set_system_prompt(self, text: str) -> None:
        conversation = self._state.conversation
        check_text(text)
        if text != conversation.system:
            conversation.system = text
            self._storage.note(conversation)
            await self._navigator.refresh(scores_too=True)

    def save_system_prompt(self, name: str, text: str) -> None:
        if not text.strip():
            raise UsageError("The prompt is empty. Write one first.")
        save_setting(name, text, "prompts")
        self._settings.prompts[name] = text
