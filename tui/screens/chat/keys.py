"""Binds the actions' keys, and chooses the few that the footer shows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from textual.binding import Binding
from textual.dom import DOMNode

from glasschat.tui.actions import ACTIONS
from glasschat.tui.screens.chat.help import key_label

if TYPE_CHECKING:
    from glasschat.tui.screens.chat.screen import ChatScreen

TYPING_FOOTER = {"stop": "stop", "step_mode": "step", "show_help": "help"}
DOCUMENT_FOOTER = {
    "continue_reply": "continue",
    "stop": "stop",
    "step_mode": "step",
    "save_file": "save",
    "show_help": "help",
}
STEPPING_FOOTER = {
    "step": "step",
    "undo": "undo",
    "back": "back",
    "pick": "pick",
    "resume": "run",
    "inspect_here": "inspect",
    "stop": "leave",
    "show_help": "help",
}


def _bind(node: DOMNode, binding: Binding) -> None:
    """Textual has no public way to give one widget bindings that are known only at run time."""
    for single in Binding.make_bindings([binding]):
        node._bindings.key_to_bindings[single.key] = [single]


def bind_keys(screen: ChatScreen, overrides: Mapping[str, str]) -> None:
    keys = {name: overrides.get(name, action.keys) for name, action in ACTIONS.items()}
    keys = {name: value for name, value in keys.items() if value}

    def binding(name: str, label: str = "") -> Binding:
        shown = key_label(keys[name]).replace("ctrl+", "^")
        return Binding(keys[name], f"screen.do({name!r})", label, bool(label), shown, priority=True)

    editors = screen.composer.box, screen.document

    footers = zip(
        (*editors, screen.panel), (TYPING_FOOTER, DOCUMENT_FOOTER, STEPPING_FOOTER), strict=True
    )
    for widget, footer in footers:
        for name in [*footer, *(name for name in keys if name not in footer)]:
            if name in keys and (widget is screen.panel or not ACTIONS[name].stepping):
                _bind(widget, binding(name, footer.get(name, "")))
        _bind(
            widget, Binding("ctrl+p", "app.command_palette", "commands", widget is editors[0], "^p")
        )
    for rank in range(1, 10):
        _bind(screen.panel, Binding(str(rank), f"screen.pick({rank})", show=False))
