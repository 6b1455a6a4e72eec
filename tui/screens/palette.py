"""Find any action by name. Textual's palette searches in the background, and loses quick keys."""

from rich.text import Text

from glasschat.tui.keymap import ACTIONS, Action, Keymap
from glasschat.tui.screens.dialogs import Picker

KEY_WIDTH = 10


def _distance(action: Action, query: str) -> int | None:
    """0 for the best kind of match, and None for no match."""
    command = action.command.partition(" ")[0]
    words = f"{action.name} {command} {action.help}".lower().replace("_", " ")
    tests = (
        command.startswith(query) or action.name.replace("_", " ").startswith(query),
        action.help.lower().startswith(query),
        all(f" {word}" in f" {words}" for word in query.split()),
        all(word in words for word in query.split()),
    )
    return tests.index(True) if any(tests) else None


def matching_actions(query: str) -> list[Action]:
    query = query.strip().lower().removeprefix("/")
    distances = {action: _distance(action, query) for action in ACTIONS.values()}
    matching = [action for action, distance in distances.items() if distance is not None]
    by_help: dict[str, Action] = {}  # some have a second key in step mode
    for action in sorted(matching, key=lambda action: (distances[action], action.stepping)):
        by_help.setdefault(action.help, action)
    return list(by_help.values())


class PaletteScreen(Picker[str]):
    def __init__(self, keymap: Keymap) -> None:
        super().__init__("Commands", "Search every action", small=True)
        self._keymap = keymap
        self._found: list[Action] = []

    def on_mount(self) -> None:
        self.on_input_changed()

    def _row(self, action: Action) -> Text:
        key = self._keymap[action.name] if action.keys or action.command else ""
        note = " (step mode)" if action.stepping else ""
        palette = self.palette
        return Text.assemble(
            (f"{key:>{KEY_WIDTH}}  ", palette.heading), action.help, (note, palette.muted)
        )

    def on_input_changed(self) -> None:
        self._found = matching_actions(self.field.value)
        self.fill([self._row(action) for action in self._found])
        self.say("" if self._found else "No action has those words.")

    def chosen(self, number: int | None) -> None:
        if number is not None:
            self.finish(self._found[number].name)
