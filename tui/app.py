"""The app: it passes keys to the session in order, and shows the screen that is called for."""

import asyncio
import inspect
import signal
import sys
from functools import partial
from importlib import import_module
from typing import ClassVar

from textual import events
from textual.app import App
from textual.binding import BindingType
from textual.theme import BUILTIN_THEMES

from glasschat.tui.input_queue import InputQueue, is_input
from glasschat.tui.keymap import ACTIONS
from glasschat.tui.launch import Launch
from glasschat.tui.screens.main.base import MainScreen
from glasschat.tui.screens.main.chat import ChatScreen
from glasschat.tui.screens.main.document import DocumentScreen
from glasschat.tui.screens.page import Page
from glasschat.tui.session.session import Session
from glasschat.tui.settings import Settings
from glasschat.tui.terminal import driver_class
from glasschat.tui.themes import THEMES
from glasschat.tui.widgets.bindings import binding, textual_keymap
from glasschat.tui.widgets.messages import Perform, Submit
from glasschat.weights.common.system.processes import STOP_SIGNALS
lazy from glasschat.tui.actions import HANDLERS, Invocation, views
lazy from glasschat.tui.screens.encoder import EncoderScreen

SCREENS: dict[str, type[MainScreen]] = {"chat": ChatScreen, "document": DocumentScreen}


def check_settings(settings: Settings) -> None:
    themes = [*(theme.name for theme in THEMES), *BUILTIN_THEMES]
    if settings.theme not in themes:
        problem = f"there is no theme {settings.theme!r}. Choose from {', '.join(themes)}."
        raise settings.fault("theme", problem)
    for name, keys in settings.keys.items():
        if name not in ACTIONS or (keys and not all(map(str.strip, keys.split(",")))):
            problem = f"{name} = {keys!r} binds no action to a key. docs/keys.md lists them."
            raise settings.fault(name, problem, "keys")


class GlassApp(App[None], inherit_bindings=False):
    CSS_PATH = "app.tcss"
    TITLE = "glasschat"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (100, "-usual"), (130, "-wide")]  # noqa: RUF012
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [binding(ACTIONS["quit"])]

    def __init__(self, session: Session, tour: str | None = None) -> None:
        self.session = session
        self.DEFAULT_MODE = self._wanted_mode  # type: ignore[misc]
        super().__init__(driver_class())
        self.inputs = InputQueue(self, session, super().on_event)
        self._tour = tour
        self._switch_due = False
        self._encoder_page: EncoderScreen | None = None  # the last one
        for theme in THEMES:
            self.register_theme(theme)
        self.theme = session.settings.theme
        self.animation_level = "none"

    def get_default_screen(self) -> MainScreen:
        return SCREENS[self._wanted_mode](self.session)

    @property
    def main(self) -> MainScreen:
        screen = self.screen_stack[0]
        assert isinstance(screen, MainScreen)
        return screen

    @property
    def _wanted_mode(self) -> str:
        return "document" if self.session.state.conversation.raw else "chat"

    def on_mount(self) -> None:
        session = self.session
        # Not before now: a first screen that comes from a mode has its styles parsed twice.
        for mode, screen in SCREENS.items():
            self.add_mode(mode, partial(screen, session))
        self.set_keymap(textual_keymap(session.state.keymap))
        session.start()
        session.state.notifier.observe(self._state_changed)
        self.screen_change_signal.subscribe(self, lambda _: self._switch_when_due(), immediate=True)
        self.run_worker(self.inputs.run())

    async def on_unmount(self) -> None:
        await self.session.close()

    async def on_event(self, event: events.Event) -> None:
        if is_input(event):
            self.inputs.put(event)
        else:
            await super().on_event(event)

    def _state_changed(self) -> None:
        if not self.is_running:
            return
        self._switch_when_due()
        if isinstance(self.screen, Page):
            self.screen.show_progress()
        if self._tour and self.session.state.engine.info:
            sentence = self._tour
            self._tour = None
            self.session.intents.submit(partial(self._give_tour, sentence))

    def _switch_when_due(self) -> None:
        """Not from under a page that is open."""
        is_due = self.current_mode != self._wanted_mode or self.session.state.engine.has_encoder
        if is_due and len(self.screen_stack) == 1 and not self._switch_due:
            self._switch_due = True
            self.session.intents.submit(self._switch, cancellable=False)

    async def _switch(self) -> None:
        self._switch_due = False
        if len(self.screen_stack) == 1:
            await self.switch_mode(self._wanted_mode)
            if self.session.state.engine.has_encoder:
                earlier = self._encoder_page.typed if self._encoder_page else None
                self._encoder_page = EncoderScreen(self.session.state, earlier)
                await self.push_screen(self._encoder_page)

    def on_ready(self) -> None:
        """The pages are imported only once the first screen is up."""
        self.set_timer(0.15, partial(import_module, "glasschat.tui.actions"))

    async def _give_tour(self, sentence: str) -> None:
        await views.tour(Invocation(self.session, self, self.main, sentence))

    async def _perform(self, name: str, argument: str = "", command: str = "") -> None:
        session = self.session
        if command:
            session.drafter.set_text("")
        if ACTIONS[name].stepping:  # it may have been chosen from the palette
            await session.navigator.enter_step_mode()
        try:
            work = HANDLERS[name](Invocation(session, self, self.main, argument))
            if inspect.isawaitable(work):
                await work
        except BaseException:
            if argument:  # so that a typo can be mended
                session.drafter.give_back(command)
            raise

    def action_perform(self, name: str) -> None:
        self.session.submit(partial(self._perform, name))

    def on_perform(self, message: Perform) -> None:
        self.session.submit(
            partial(self._perform, message.action, message.argument, message.command)
        )

    def on_submit(self, message: Submit) -> None:
        self.session.submit(message.intent)


def run_app(settings: Settings, launch: Launch) -> int:
    check_settings(settings)
    session = Session(settings, launch)
    app = GlassApp(session, launch.tour)

    def leave(number: int, _: object) -> None:
        if not app.is_running:
            sys.exit(128 + number)
        # The thread-safe call is the one that wakes an idle event loop.
        asyncio.get_running_loop().call_soon_threadsafe(partial(app.exit, return_code=128 + number))

    for number in STOP_SIGNALS:
        signal.signal(number, leave)
    try:
        app.run()
    finally:
        if rescued := session.storage.close():
            # The terminal's scrollback is the last place left to keep it.
            print(rescued, file=sys.stderr)
    return app.return_code or 0
