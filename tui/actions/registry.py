"""Joins the names in the keymap to their handlers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from textual.app import App

from glasschat.tui.screens.main.base import MainScreen
from glasschat.tui.screens.page import Page
from glasschat.tui.session.session import Session
from glasschat.tui.session.state import State


@dataclass(frozen=True)
class Invocation:
    """One use of an action: what it acts on, and what followed its slash command."""

    session: Session
    app: App[Any]
    screen: MainScreen
    argument: str = ""

    @property
    def state(self) -> State:
        return self.session.state

    async def open[T](
        self,
        page: Page[T],
        then: Callable[[T], object] | None = None,
        *,
        finally_: Callable[[], object] | None = None,
    ) -> None:
        """What follows from its answer is an intent of its own, so the page's keys can get by."""

        def closed(answer: T | None) -> None:
            if then and answer is not None:
                self.session.submit(partial(then, answer))
            if finally_:
                self.session.intents.submit(finally_)

        await self.app.push_screen(page, closed)


type Handler = Callable[[Invocation], object]
HANDLERS: dict[str, Handler] = {}


def handler[H: Handler](function: H) -> H:
    """It has its action's name."""
    HANDLERS[function.__name__] = function
    return function
