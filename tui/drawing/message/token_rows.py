"""A message as coloured tokens."""

from collections.abc import Sequence

from rich.segment import Segment
from rich.style import Style

from glasschat.engine.steps import Step
from glasschat.tui.drawing.message.parts import Appearance
from glasschat.tui.drawing.palette import CURSOR
from glasschat.tui.drawing.tokens import COLOURINGS, WRITING_MARK, TokenFlow, step_label
from glasschat.tui.drawing.wrapping import Row


class TokenRows:
    """Styles a row when it is first asked for, and again only if it has changed."""

    def __init__(self, appearance: Appearance) -> None:
        self._appearance = appearance
        self._restart()

    def _restart(self) -> None:
        appearance = self._appearance
        self.flow = TokenFlow(appearance.width - appearance.margin - len(WRITING_MARK))
        self._steps: list[Step] = []
        self._drawn: dict[int, tuple[object, Row]] = {}

    def update(self, appearance: Appearance, steps: Sequence[Step]) -> None:
        self._appearance = appearance
        known = len(self._steps)
        if known and (len(steps) < known or steps[known - 1] is not self._steps[-1]):
            self._restart()
        added = steps[len(self._steps) :]
        self._steps += added
        self.flow.extend(map(step_label, added))

    def __len__(self) -> int:
        return len(self.flow)

    def _style(self, token: int) -> Style:
        appearance = self._appearance
        if token == appearance.cursor:
            return CURSOR
        return COLOURINGS[appearance.colouring or 0].style(self._steps[token], appearance.palette)

    def __getitem__(self, row: int) -> Row:
        appearance = self._appearance
        tokens = self.flow.tokens_in(row)
        cursor = appearance.cursor
        is_open = row == len(self) - 1 and (appearance.live or cursor == len(self._steps))
        has_cursor = cursor is not None and cursor in tokens
        key = (tokens, cursor if has_cursor else None, is_open, appearance.colouring)
        if row not in self._drawn or self._drawn[row][0] != key:
            segments = [Segment(part, self._style(token)) for part, token in self.flow.parts(row)]
            if is_open:
                segments.append(Segment(WRITING_MARK, appearance.palette.accent))
            self._drawn[row] = key, segments
        return self._drawn[row][1]
