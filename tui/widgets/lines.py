"""Widgets that show ready-made lines. They repaint only what is visible, and lay nothing out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.style import Style
from rich.text import Text
from textual import events
from textual.color import Color
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.theme import Theme
from textual.widget import Widget

from glasschat.tui.drawing.palette import Palette, shows_shades
from glasschat.tui.drawing.tokens import TokenFlow
from glasschat.tui.themes import palette_of

_CONSOLE = Console()
BLANK = Strip([])


def to_strip(line: Text) -> Strip:
    if line.style and not line.spans:  # Rich would leave the style out
        line = Text.assemble((line.plain, line.style))
    return Strip(line.render(_CONSOLE))


def _same(a: Text, b: Text) -> bool:
    return a == b and a.style == b.style


@dataclass
class Pointed(Message):
    """A click, at a column and row of the whole content."""

    widget: Widget
    column: int
    row: int

    @property
    def control(self) -> Widget:
        return self.widget


class LineView(ScrollView, can_focus=False):
    DEFAULT_CSS = (
        "LineView { overflow-x: hidden; overflow-y: auto; scrollbar-size-vertical: 1; "
        "scrollbar-gutter: stable; }"
    )
    ALLOW_SELECT = False

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._painted: dict[int, Strip] = {}  # by the row of the view that each is in
        self._finished: dict[int, tuple[Strip, Strip]] = {}  # by content row: given and shown
        self._geometry: object = None  # that the following were made for
        self._base_style = Style()
        self._backdrop = Color(0, 0, 0)
        self._frame: list[Strip] = []  # drawn once, for its border and padding

    @property
    def palette(self) -> Palette:
        return palette_of(self.app.current_theme, colour=shows_shades(self.app.console))

    @property
    def columns(self) -> int:
        return max(1, self.scrollable_content_region.width)

    def redraw(self) -> None:
        raise NotImplementedError

    def strip(self, row: int) -> Strip:
        raise NotImplementedError

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, self._theme_changed)

    def _theme_changed(self, _: Theme) -> None:
        self._geometry = None
        self.redraw()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._geometry = None

    def on_resize(self) -> None:
        self.redraw()

    def set_height(self, rows: int, *, at_end: bool = False) -> None:
        """Repaints the rows whose strip is no longer the same object."""
        self._resize_content(rows)
        if at_end:
            self.scroll_end(animate=False, immediate=True, force=True)
        top = self.scroll_offset.y
        width, height = self.size
        strips = (self.strip(row) if row < rows else BLANK for row in range(top, top + height))
        changed = [y for y, strip in enumerate(strips) if self._painted.get(y) is not strip]
        if changed:
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def _resize_content(self, rows: int) -> None:
        """The screen is laid out again only if the scrollbar comes or goes."""
        old_rows = self.virtual_size.height
        if min(rows, old_rows) > self.size.height and rows >= old_rows:
            self.set_reactive(Widget.virtual_size, Size(0, rows))
            self.vertical_scrollbar.window_virtual_size = rows
        elif max(rows, old_rows) <= self.size.height:
            self.set_reactive(Widget.virtual_size, Size(0, rows))
        else:
            self.virtual_size = Size(0, rows)

    def reveal(self, row: int) -> None:
        region = Region(0, max(0, row - 1), 1, 3)
        self.call_after_refresh(
            self.scroll_to_region, region, animate=False, immediate=True, force=True
        )

    def render_line(self, y: int) -> Strip:
        """Textual reads the offsets of a selection from here."""
        row = y + self.scroll_offset.y
        strip = self.strip(row) if row < self.virtual_size.height else BLANK
        style = self.rich_style
        return strip.crop_extend(0, self.columns, style).apply_offsets(0, row)

    def render_lines(self, crop: Region) -> list[Strip]:
        """Textual styles each row anew when it is repainted or scrolled. This keeps the result."""
        region = self.region
        area = self.scrollable_content_region.translate(-region.offset)
        if self._geometry != (area, region.size):
            self._geometry = area, region.size
            self._base_style = self.rich_style
            self._backdrop = self.background_colors[1]
            self._frame = super().render_lines(region.reset_offset)
            self._finished = {}
        top = self.scroll_offset.y
        rows = self.virtual_size.height
        if len(self._finished) > 4 * area.height:
            self._finished = {}
        lines = []
        for y in crop.line_range:
            line = self._frame[y] if y < len(self._frame) else Strip.blank(crop.right)
            if area.y <= y < area.bottom:
                row = top + y - area.y
                strip = self._painted[y - area.y] = self.strip(row) if row < rows else BLANK
                if row not in self._finished or self._finished[row][0] is not strip:
                    self._finished[row] = strip, self._finish(strip, line, area)
                line = self._finished[row][1]
            lines.append(line.crop(crop.x, crop.right))
        return lines

    def _finish(self, strip: Strip, frame: Strip, area: Region) -> Strip:
        content = strip.apply_style(self._base_style).crop_extend(0, area.width, self._base_style)
        for line_filter in self.get_line_filters():
            content = content.apply_filter(line_filter, self._backdrop)
        return Strip.join([frame.crop(0, area.x), content, frame.crop(area.right)])

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is not None:
            self.post_message(Pointed(self, offset.x, offset.y + self.scroll_offset.y))


class Drawing(LineView):
    """Shows whatever `draw` makes for the width at hand."""

    def __init__(
        self, draw: Callable[[int, Palette], Sequence[Text]] = lambda *_: (), **options: Any
    ):
        super().__init__(**options)
        self._draw = draw
        self.lines: Sequence[Text] = ()
        self._strips: dict[int, Strip] = {}

    def show(self, draw: Callable[[int, Palette], Sequence[Text]]) -> None:
        self._draw = draw
        self.redraw()

    def redraw(self) -> None:
        if self.size.width:
            lines = self._draw(self.columns, self.palette)
            self._strips = {
                row: strip
                for row, strip in self._strips.items()
                if row < len(lines) and _same(lines[row], self.lines[row])
            }
            self.lines = lines
            self.set_height(len(lines))

    def strip(self, row: int) -> Strip:
        if row >= len(self.lines):
            return BLANK
        if row not in self._strips:
            self._strips[row] = to_strip(self.lines[row])
        return self._strips[row]


class TokenText(LineView):
    """Running text in which every token has a style."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.flow = TokenFlow(1)
        self._style: Callable[[int], Style] = lambda _: Style()
        self._focus = 0

    def set_labels(self, labels: Sequence[str]) -> None:
        self.flow = TokenFlow(self.columns, labels)

    def show(self, style: Callable[[int], Style], focus: int) -> None:
        self._style = style
        self._focus = focus
        self.redraw()

    def redraw(self) -> None:
        if self.flow.width != self.columns:
            self.set_labels(self.flow.labels)
        self.set_height(len(self.flow))
        self.reveal(self.flow.row_of(self._focus))

    def strip(self, row: int) -> Strip:
        return to_strip(self.flow.line(row, self._style)) if row < len(self.flow) else BLANK
