"""A page's footer, which looks like the main screen's."""

from collections.abc import Callable, Sequence

from glasschat.tui.drawing.key_hints import KeyHint
from glasschat.tui.widgets.hint_bar import HintBar


class PageKeys(HintBar):
    """A click on a hint presses the key that is its target."""

    def __init__(self, hints: Callable[[], Sequence[KeyHint]], escape: str) -> None:
        super().__init__()
        self._hints = hints
        self._escape = KeyHint("esc", escape, "escape")

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.redraw())

    def hints(self) -> tuple[Sequence[KeyHint], Sequence[KeyHint]]:
        return self._hints(), [self._escape]

    def choose(self, target: str) -> None:
        self.app.simulate_key(target)
