"""The menu that completes a slash command."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from glasschat.tui.drawing.layout import spread
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.slash import Completion
from glasschat.tui.text import one_line
from glasschat.tui.widgets.lines import Drawing

ROWS = 8


class CompletionMenu(Drawing):
    def __init__(self) -> None:
        super().__init__(self._lines)
        self._completions: Sequence[Completion] = ()
        self._number = 0
        self.was_moved = False
        self.display = False

    @property
    def highlighted(self) -> Completion | None:
        return self._completions[self._number] if self._completions else None

    @property
    def _first_shown(self) -> int:
        return max(0, min(self._number - ROWS // 2, len(self._completions) - ROWS))

    def offer(self, completions: Sequence[Completion], typed: str) -> None:
        is_complete = " " in typed and [c.text for c in completions] == [typed]
        self._completions = () if is_complete else completions
        self._number = 0
        self.was_moved = False
        self.display = bool(self._completions)
        if self._completions:
            self.styles.height = min(ROWS, len(self._completions))
            self.redraw()

    def close(self) -> None:
        self.offer((), "")

    def move(self, offset: int) -> None:
        self._number = (self._number + offset) % len(self._completions)
        self.was_moved = True
        self.redraw()

    def point_at(self, row: int) -> bool:
        number = self._first_shown + row
        if number < len(self._completions):
            self.move(number - self._number)
        return number < len(self._completions)

    def _lines(self, width: int, palette: Palette) -> list[Text]:
        shown = self._completions[self._first_shown : self._first_shown + ROWS]
        column = max((cell_len(one_line(c.label)) for c in shown), default=0)
        lines = []
        for completion in shown:
            chosen = completion is self.highlighted
            label = Text(one_line(completion.label), palette.heading if chosen else BOLD)
            label.truncate(column + 2, pad=True)
            meaning = one_line(completion.help), "" if chosen else palette.muted
            left = Text.assemble(("› " if chosen else "  ", palette.accent), label, meaning)
            lines.append(spread(left, Text.assemble((completion.key, palette.muted)), width))
        return lines
