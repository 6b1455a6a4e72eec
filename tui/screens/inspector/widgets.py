"""The two widgets that the inspector's figures are shown in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.style import Style
from rich.text import Text
from textual import events
from textual.message import Message

from glasschat.engine.steps import Token
from glasschat.tui.drawing.canvas import Canvas, selected_by
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.tokens import flowing_label
from glasschat.tui.widgets.lines import Drawing, Pointed, TokenText


@dataclass
class Selected(Message):
    """A click on something that stands for these values of the inspector's state."""

    fields: dict[str, int | None]


class FigureView(Drawing):
    """A drawing that is told its height as well as its width, and knows what was clicked."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.auto_links = False  # or each move of the pointer over a target would repaint

    def show_figure(self, draw: Callable[[Canvas], Sequence[Text]]) -> None:
        self.show(lambda width, palette: draw(Canvas(width, max(1, self.size.height), palette)))

    def clear(self) -> None:
        self.show_figure(lambda _: ())

    def on_click(self, event: events.Click) -> None:
        if fields := selected_by(event.style):
            self.post_message(Selected(fields))


class ShadedText(TokenText):
    """The whole text. Tokens past the last that has a style are muted."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        super().__init__()
        self._tokens = tokens

    def on_mount(self) -> None:
        self.set_labels([flowing_label(token.piece) for token in self._tokens])

    def shade(self, token_styles: Callable[[Palette], Sequence[Style]], position: int) -> None:
        styles = token_styles(self.palette)
        muted = self.palette.muted
        self.show(lambda token: styles[token] if token < len(styles) else muted, position)

    def clear(self, position: int) -> None:
        self.shade(lambda _: (), position)

    def on_pointed(self, event: Pointed) -> None:
        if (position := self.flow.token_at(event.column, event.row)) is not None:
            self.post_message(Selected({"position": position}))
