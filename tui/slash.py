"""Slash commands: reading one, and completing one as it is typed."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from glasschat.engine.sampling.settings import PRESETS, SETTINGS, spelled
from glasschat.tui import paths
from glasschat.tui.keymap import COMMANDS, Action, Keymap
from glasschat.tui.text import size_label

_COMMAND = re.compile(r"/([a-z]+)(?:\s+(.*))?", re.I | re.S)
COMMONEST = ("help", "model", "new", "history", "attach", "system", "set", "retry")
TAKE_PATHS = ("attach", "export", "open_file", "save_file")


class Command(NamedTuple):
    action: Action
    argument: str


class Completion(NamedTuple):
    text: str  # what the box holds once it is taken
    label: str
    help: str = ""
    key: str = ""


def parse(text: str) -> Command | None:
    """None for a message, such as `/etc/hosts is empty` or `/help me with this`."""
    match = _COMMAND.fullmatch(text.rstrip())
    action = COMMANDS.get(match[1].lower()) if match else None
    if match is None or action is None:
        return None
    argument = match[2] or ""
    return Command(action, argument) if action.takes_argument or not argument else None


def _would_run(text: str) -> bool:
    return bool(parse(text) or _names_beginning(text))


def escape(text: str) -> str:
    """A second slash makes a message of what would be a command."""
    return f"/{text}" if _would_run(text) else text


def unescape(text: str) -> str:
    return text[1:] if text.startswith("//") and _would_run(text[1:]) else text


def _names_beginning(text: str) -> list[str]:
    """The exact one first, and then the commonest."""
    if not re.fullmatch("/[a-z]*", text, re.I):
        return []
    begun = text[1:].lower()
    names = dict.fromkeys([begun, *COMMONEST, *COMMANDS])
    return [name for name in names if name in COMMANDS and name.startswith(begun)]


def complete_name(text: str, keymap: Keymap) -> list[Completion]:
    completions = []
    for name in _names_beginning(text):
        action = COMMANDS[name]
        completed = f"/{name} " if action.takes_argument else f"/{name}"
        label = f"/{action.command}"
        completions.append(Completion(completed, label, action.help, keymap.label(action.name)))
    return completions


def _words(before: str, begun: str, helps: Mapping[str, str], after: str = "") -> list[Completion]:
    matching = (word for word in helps if word.casefold().startswith(begun.casefold()))
    return [Completion(before + word + after, word, helps[word]) for word in matching]


def complete_argument(
    text: str, prompts: Mapping[str, str], themes: Iterable[str]
) -> list[Completion]:
    name, space, typed = text.partition(" ")
    command = parse(name) if space and "\n" not in text else None
    if command is None:
        return []
    before = f"{name} "
    if command.action.name in TAKE_PATHS:
        entries = paths.completions(typed, several=command.action.name == "attach")
        return [
            Completion(before + completed, label, "" if size is None else size_label(size))
            for label, completed, size in entries
        ]
    if command.action.name == "sampling" and typed.startswith("preset "):
        return _words(f"{before}preset ", typed.removeprefix("preset "), dict.fromkeys(PRESETS, ""))
    if command.action.name == "sampling":
        helps = {spelled(name): setting.help for name, setting in SETTINGS.items()}
        return _words(before, typed, helps | {"preset": ", ".join(PRESETS)}, after=" ")
    if command.action.name == "system_prompt":
        return _words(before, typed, prompts)
    if command.action.name == "theme":
        return _words(before, typed, dict.fromkeys(themes, ""))
    return []
