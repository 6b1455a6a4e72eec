"""The space that a picture is drawn in, and what a click on a part of it means."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from rich.style import Style
from rich.text import Text

from glasschat.tui.drawing.layout import wrapped
from glasschat.tui.drawing.palette import BOLD, Palette

PROSE_WIDTH = 88


class Canvas(NamedTuple):
    """The cells that a picture should fill. One that needs more rows is scrolled.

    With no height, a picture is as short as it can be.
    """

    width: int
    height: int
    palette: Palette

    def sized(self, *, width: int | None = None, height: int | None = None) -> Canvas:
        return Canvas(
            self.width if width is None else max(1, width),
            self.height if height is None else max(1, height),
            self.palette,
        )

    def without(self, lines: Sequence[Text]) -> Canvas:
        """What is left when these lines have taken their rows."""
        return self.sized(height=self.height - len(lines)) if self.height else self

    def prose(self, text: str | Text, style: Style | str = "") -> list[Text]:
        """Wrapped to a length that is easy to read, however wide the screen is."""
        return wrapped(text, min(self.width, PROSE_WIDTH), style)

    def note(self, text: str) -> list[Text]:
        return self.prose(text, self.palette.muted)

    def muted(self, line: str) -> Text:
        return Text.assemble((line, self.palette.muted))

    def titled(self, title: str, detail: str) -> Text:
        return Text.assemble((title, BOLD), (f" {detail}", self.palette.muted))


@lru_cache(maxsize=4096)
def selects(**fields: int | None) -> Style:
    """An invisible style: a click on text that has it sets these fields of the viewer's state."""
    return Style.from_meta({"selects": fields})


def selected_by(style: Style) -> dict[str, int | None]:
    return dict(style.meta.get("selects", {}))
