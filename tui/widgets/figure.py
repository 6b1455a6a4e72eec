"""The widget that charts and maps are shown in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text
from textual import events
from textual.message import Message

from glasschat.tui.drawing.canvas import Canvas, selected_by
from glasschat.tui.widgets.lines import Drawing


@dataclass
class Selected(Message):
    """A click on something that stands for these values of the viewer's state."""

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

    def scroll_by_page(self, direction: int) -> None:
        self.scroll_relative(y=direction * self.size.height, animate=False)

    def on_click(self, event: events.Click) -> None:
        if fields := selected_by(event.style):
            self.post_message(Selected(fields))
