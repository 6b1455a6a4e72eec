"""A page's footer, which looks like the main screen's."""

from collections.abc import Callable, Sequence

from rich.text import Text

from glasschat.tui.drawing.key_hints import KeyHint, hint_line
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.widgets.lines import Drawing, Pointed

BACK = KeyHint("esc", "back", "escape")


class PageKeys(Drawing):
    """A click on a hint presses the key that is its target."""

    def __init__(self, hints: Callable[[], Sequence[KeyHint]]) -> None:
        super().__init__(self._lines)
        self._hints = hints
        self._keys: list[str] = []  # by column

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.redraw())

    def _lines(self, width: int, palette: Palette) -> list[Text]:
        line, self._keys = hint_line(self._hints(), [BACK], width, palette)
        return [line]

    def on_pointed(self, event: Pointed) -> None:
        event.stop()
        if event.column < len(self._keys) and self._keys[event.column]:
            self.app.simulate_key(self._keys[event.column])
