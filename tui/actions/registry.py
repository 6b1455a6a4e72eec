"""One table of actions feeds the key bindings, the footer, the help page and the palette."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

if TYPE_CHECKING:
    from glasschat.tui.screens.chat.screen import ChatScreen

Run = Callable[["ChatScreen"], Awaitable[None] | None]
R = TypeVar("R", bound=Run)


class Action(NamedTuple):
    name: str  # as written under [keys] in the settings
    keys: str
    help: str
    run: Run
    stepping: bool  # its keys work only in step mode


ACTIONS: dict[str, Action] = {}


def add(name: str, keys: str, help: str, run: Run, *, stepping: bool = False) -> None:
    ACTIONS[name] = Action(name, keys, help, run, stepping)


def action(keys: str, *, stepping: bool = False) -> Callable[[R], R]:
    """The function's name and docstring are the action's."""

    def register(run: R) -> R:
        add(run.__name__, keys, (run.__doc__ or run.__name__).rstrip("."), run, stepping=stepping)
        return run

    return register
