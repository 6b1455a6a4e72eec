"""What a session needs from whoever shows it."""

from typing import Protocol


class Listener(Protocol):
    def redraw(self) -> None: ...

    def say(self, message: str, *, error: bool = False) -> None: ...

    def give_back(self, text: str) -> None:
        """A message could not be sent, and belongs in the input box again."""
