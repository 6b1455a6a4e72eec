"""What all parts of a message share."""

from typing import NamedTuple

from rich.style import Style

from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.plain import Rows
from glasschat.tui.drawing.wrapping import plain_rows
from glasschat.tui.keymap import Keymap

MARGIN = 2  # cells
NARROWEST_WITH_MARGIN = 20


class Appearance(NamedTuple):
    """All that decides how a message is drawn, beside its own text."""

    width: int
    palette: Palette
    raw: bool = False
    dropped: int = 0  # 1 if it is out of the model's view; in raw mode, how many tokens are
    unfolded: bool = False  # thoughts, attachments, and the middle of a long typed message
    colouring: int | None = None  # None: as text, not tokens
    cursor: int | None = None
    live: bool = False
    last: bool = False
    model: str = ""  # that the colours come from, if it is not the loaded one
    keymap: Keymap = Keymap()
    new_model: str = ""  # that takes over at this message
    active_fork: bool = False  # its ‹ 1/2 › is the one that the keys move

    @property
    def greyed(self) -> bool:
        """Not in token view, where grey means that a probability is unknown."""
        return bool(self.dropped) and not self.raw and self.colouring is None

    @property
    def margin(self) -> int:
        return MARGIN if self.width >= NARROWEST_WITH_MARGIN else 0

    @property
    def text_width(self) -> int:
        """Half as much is left free on the right as on the left."""
        return self.width - self.margin - self.margin // 2


class Part(NamedTuple):
    rows: Rows
    folds: bool = False  # a click on it folds or unfolds


def fold_line(title: str, appearance: Appearance, style: Style | None = None) -> Part:
    key = appearance.keymap["thoughts"]
    line = f"▾ {title} · {key} folds" if appearance.unfolded else f"▸ {title} · {key} unfolds"
    rows = plain_rows(line, appearance.text_width, style or appearance.palette.muted)
    return Part(rows, folds=True)
