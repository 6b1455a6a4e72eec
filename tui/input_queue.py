"""Makes keys act in the order in which they were pressed, however fast they come.

Textual runs a priority binding at once, but sends any other key through the focused widget's
queue, and a plain binding only after the key has bubbled back up. Keys that arrive together
therefore overtake each other. Here each is held until the one before has had all its effects.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from textual import events
from textual.app import App
from textual.message_pump import MessagePump

from glasschat.tui.session.session import Session

REACTION_SECONDS = 0.3  # a stop key that comes later than this was pressed because of the wait
HELD_SECONDS = 1  # how long a held key may run on after it is let go


def is_input(event: events.Event) -> bool:
    return isinstance(event, events.InputEvent | events.Paste) and not event.is_forwarded


async def _drain(pump: MessagePump) -> None:
    """Returns once it has handled every message that it has been sent so far."""
    handled = asyncio.Event()
    if pump.call_later(handled.set):
        await handled.wait()


class InputQueue:
    def __init__(
        self, app: App[Any], session: Session, deliver: Callable[[events.Event], Awaitable[None]]
    ) -> None:
        self._app = app
        self._session = session
        self._deliver = deliver
        self._waiting: deque[events.Event] = deque()
        self._arrived = asyncio.Event()
        self._current: events.Event | None = None
        self._urgent: set[events.Event] = set()
        keymap = session.state.keymap
        self._rebound = {key for name in keymap.overrides for key in keymap.keys(name)}
        self._quit_keys = keymap.keys("quit")
        self._stop_keys = {"escape", "ctrl+c", *keymap.keys("stop"), *keymap.keys("interrupt")}

    @property
    def idle(self) -> bool:
        return self._current is None and not self._waiting

    def put(self, event: events.Event) -> None:
        if isinstance(event, events.Key):
            if self._is_surplus_repeat(event):
                return
            if self._ends_the_wait(event):
                self._urgent.add(event)
                self._session.intents.set_impatient(True)
        self._waiting.append(event)
        self._arrived.set()

    def _lag(self, event: events.Event) -> float:
        return event.time - self._current.time if self._current else 0

    def _is_surplus_repeat(self, event: events.Key) -> bool:
        """Whether the key is being held in step mode, faster than the engine can follow."""
        if not self._session.state.stepping or self._lag(event) <= HELD_SECONDS:
            return False
        in_line = (self._current, *self._waiting)
        is_held = all(isinstance(e, events.Key) and e.key == event.key for e in in_line)
        return is_held and bool(self._waiting) and not self._is_plain_typing(event)

    def _is_plain_typing(self, event: events.Event) -> bool:
        """It goes straight into the focused editor, where its like cannot overtake it."""
        focused = self._app.focused
        if focused is None or not isinstance(event, events.Key) or event.key in self._rebound:
            return False
        return event.is_printable and focused.check_consume_key(event.key, event.character)

    def _ends_the_wait(self, event: events.Key) -> bool:
        if event.key in self._quit_keys:
            return True
        is_reaction = self._current is None or self._lag(event) > REACTION_SECONDS
        return event.key in self._stop_keys and is_reaction

    async def run(self) -> None:
        intents = self._session.intents
        after_typing = False
        while True:
            while not self._waiting:
                self._arrived.clear()
                await self._arrived.wait()
            self._current = event = self._waiting.popleft()
            # Something may also have happened by itself, such as a model loading.
            if not intents.idle or (after_typing and not self._is_plain_typing(event)):
                await self._settle()
            self._urgent.discard(event)
            intents.set_impatient(bool(self._urgent))
            after_typing = self._is_plain_typing(event)
            await self._deliver(event)
            if not after_typing and not isinstance(event, events.MouseMove):
                await self._settle()
            self._current = None

    def _situation(self) -> object:
        return self._app.screen, self._app.focused, self._session.intents.submitted

    async def _settle(self) -> None:
        """One round takes a key up to its binding, and a second the message that that sent."""
        quiet_rounds = 0
        while quiet_rounds < 2:
            before = self._situation()
            for pump in (self._app.focused or self._app.screen).ancestors_with_self:
                await _drain(pump)
            await self._session.intents.join()
            quiet_rounds = quiet_rounds + 1 if self._situation() == before else 0
