"""What the footers share: a line of key hints that can be clicked."""

from collections.abc import Sequence

from rich.text import Text

from glasschat.tui.drawing.key_hints import KeyHint, hint_line
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.widgets.lines import Drawing, Pointed


class HintBar(Drawing):
    def __init__(self) -> None:
        super().__init__(self._lines)
        self._targets: list[str] = []  # by column

    def hints(self) -> tuple[Sequence[KeyHint], Sequence[KeyHint]]:
        """Those for the left, and those for the right end."""
        raise NotImplementedError

    def choose(self, target: str) -> None:
        raise NotImplementedError

    def _lines(self, width: int, palette: Palette) -> list[Text]:
        line, self._targets = hint_line(*self.hints(), width, palette)
        return [line]

    def on_pointed(self, event: Pointed) -> None:
        event.stop()
        if event.column < len(self._targets) and self._targets[event.column]:
            self.choose(self._targets[event.column])
