"""The plain kinds of page: ask for a line, choose from a list, search one, and read."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input, OptionList, Static

from glasschat.tui.drawing.key_hints import KeyHint
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.screens.page import Page
from glasschat.tui.text import one_line
from glasschat.tui.widgets.lines import Drawing

MOVE = KeyHint("↑↓", "move", "down")


def option_list(rows: Sequence[str | Text] = ()) -> OptionList:
    return OptionList(*rows, markup=False, compact=True)


class Ask(Page[str]):
    HINTS = (KeyHint("enter", "accept", "enter"),)

    def __init__(
        self, question: str, value: str = "", placeholder: str = "", *, selected: bool = True
    ) -> None:
        super().__init__(question, small=True)
        self._input = Input(one_line(value), placeholder, compact=True, select_on_focus=selected)

    def content(self) -> ComposeResult:
        yield self._input

    @on(Input.Submitted)
    def _answer(self) -> None:
        self.finish(self._input.value or None)


class Choose(Page[int]):
    HINTS = (KeyHint("enter", "choose", "enter"), MOVE)

    def __init__(self, question: str, choices: Sequence[str], highlighted: int = 0) -> None:
        super().__init__(question, small=True)
        self._list = option_list([one_line(choice) for choice in choices])
        self._list.highlighted = highlighted if choices else None

    def content(self) -> ComposeResult:
        yield self._list

    @on(OptionList.OptionSelected)
    def _answer(self, event: OptionList.OptionSelected) -> None:
        self.chosen(event.option_index)

    def chosen(self, number: int) -> None:
        self.finish(number)


class Picker[T](Page[T]):
    """A field to type in, over a list that the arrow keys move in."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "choose", "choose", key_display="enter", priority=True),
        Binding("up", "list('cursor_up')", show=False),
        Binding("down", "list('cursor_down')", "move", key_display="↑↓"),
        Binding("pageup", "list('page_up')", show=False, priority=True),
        Binding("pagedown", "list('page_down')", show=False, priority=True),
    ]

    def __init__(
        self,
        heading: str,
        placeholder: str,
        detail: str = "",
        *,
        small: bool = False,
        value: str = "",
    ) -> None:
        super().__init__(heading, detail, small=small)
        self.add_class("picker")
        self.field = Input(one_line(value), placeholder, compact=True)
        self.choices = option_list()
        self.choices.can_focus = False
        self.column_names = Static(markup=False, classes="columns")
        self.column_names.display = False

    def content(self) -> ComposeResult:
        yield from (self.field, self.column_names, self.choices)

    @property
    def row_width(self) -> int:
        return max(1, self.choices.size.width - 1)  # one is the scrollbar's

    def name_columns(self, names: Text) -> None:
        self.column_names.update(names)
        self.column_names.display = True

    def fill(self, rows: Sequence[str | Text], highlighted: int = 0) -> None:
        self.choices.set_options(rows)
        self.choices.highlighted = min(highlighted, len(rows) - 1) if rows else None

    async def action_list(self, action: str) -> None:
        await self.choices.run_action(action)

    def chosen(self, number: int | None) -> None:
        raise NotImplementedError

    def action_choose(self) -> None:
        self.chosen(self.choices.highlighted)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        if event.option_index < self.choices.option_count:
            self.chosen(event.option_index)


class Reader(Page[None]):
    """Lines to read and scroll."""

    HINTS = (KeyHint("↑↓", "scroll", "down"), KeyHint("pgdn", "next page", "pagedown"))

    def __init__(
        self, heading: str, draw: Callable[[int, Palette], Sequence[Text]], detail: str = ""
    ) -> None:
        super().__init__(heading, detail)
        self.view = Drawing(draw)
        self.view.can_focus = True

    def content(self) -> ComposeResult:
        yield self.view
