"""What screens send up to the app, which passes it to the session in order."""

from dataclasses import dataclass

from textual.message import Message

from glasschat.tui.session.scheduling import Intent


@dataclass
class Perform(Message):
    """An action of the keymap."""

    action: str
    argument: str = ""
    command: str = ""  # as it was typed, if it was; it goes back to the box if the action fails


@dataclass
class Submit(Message):
    intent: Intent
