"""The keymap as Textual's bindings. Each has its action's name as id, for `set_keymap`."""

from textual.binding import Binding, BindingType

from glasschat.tui.keymap import ACTIONS, Action, Keymap


def _keys(action: str, keys: str) -> str:
    """Textual wants a key for every binding, so an action without one gets one that nobody has."""
    return keys or f"unbound+{action}"


def binding(action: Action) -> Binding:
    keys = _keys(action.name, action.keys)
    return Binding(keys, f"app.perform({action.name!r})", show=False, priority=True, id=action.name)


def bindings(*, stepping: bool) -> list[BindingType]:
    """Quitting is the app's, since it works on every page."""
    actions = (action for action in ACTIONS.values() if action.name != "quit")
    return [binding(action) for action in actions if stepping or not action.stepping]


def textual_keymap(keymap: Keymap) -> dict[str, str]:
    return {name: _keys(name, ",".join(keymap.keys(name))) for name in keymap.overrides}
