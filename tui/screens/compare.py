"""How the next token's odds shift between two prompts."""

import asyncio
from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Static

from glasschat.engine.service.requests import Compare, Place
from glasschat.tui.drawing.internals.shift import shift_charts
from glasschat.tui.drawing.key_hints import KeyHint
from glasschat.tui.screens.page import Page
from glasschat.tui.session.composition import LONGEST_INLINE
from glasschat.tui.session.engine import EngineConnection
from glasschat.tui.text import safe
from glasschat.tui.widgets.editors import Editor
from glasschat.tui.widgets.figure import FigureView

TYPING_PAUSE = 0.25


class CompareScreen(Page[None]):
    AUTO_FOCUS = "#second"
    HINTS = (KeyHint("tab", "other prompt", "tab"),)
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("pagedown", "scroll(1)", "scroll", key_display="pgdn", priority=True),
        Binding("pageup", "scroll(-1)", show=False, priority=True),
    ]

    def __init__(
        self, engine: EngineConnection, text: str, reply_so_far: str, place: Callable[[str], Place]
    ) -> None:
        super().__init__("Compare two prompts", "change B, and the odds follow")
        self._engine = engine
        self._place = place
        self._reply = reply_so_far
        self._model = engine.ready().label
        self._fixed = text[:-LONGEST_INLINE]
        editable = text[-LONGEST_INLINE:]
        self._editors = [Editor(text=editable, id=name) for name in ("first", "second")]
        self._result = FigureView()

    def content(self) -> ComposeResult:
        for name, editor in zip("AB", self._editors, strict=True):
            yield Horizontal(Static(name, classes="label"), editor, classes="prompt")
        after = (
            f"after “…{' '.join(self._reply[-50:].split())}”"
            if self._reply
            else "at the reply's start"
        )
        yield Static(
            safe(f"The next token {after},\nby {self._model}"), markup=False, classes="hint"
        )
        yield self._result

    def on_mount(self) -> None:
        for editor in self._editors:
            editor.move_cursor(editor.document.end)
        self.on_text_area_changed()

    def action_scroll(self, pages: int) -> None:
        self._result.scroll_by_page(pages)

    def on_text_area_changed(self) -> None:
        async def compare() -> None:
            await asyncio.sleep(TYPING_PAUSE)
            shift = await self._engine.ask(
                Compare(*(self._place(self._fixed + e.text) for e in self._editors))
            )
            self._result.show_figure(lambda canvas: shift_charts(shift, ("A", "B"), canvas))

        self._result.clear()
        self.attempt(compare)
