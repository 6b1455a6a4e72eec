"""Where text is typed."""

from collections.abc import Callable
from typing import Any

from rich.style import Style
from rich.text import Text
from textual import events
from textual.geometry import Offset
from textual.widgets import TextArea
from textual.widgets.text_area import DocumentNavigator, Edit, EditResult, Location, WrappedDocument

from glasschat.tui.text import same_width_safe
from glasschat.tui.widgets.exact_document import ExactDocument


def with_line_feeds(pasted: str) -> str:
    """Terminals paste a line's end as a carriage return."""
    return pasted.replace("\r\n", "\n").replace("\r", "\n")


class _ClampedWrapping(WrappedDocument):
    def location_to_offset(self, location: Location) -> Offset:
        """An undo that removes the scrollbar has Textual ask for a line that is gone, and crash."""
        row, column = location
        return super().location_to_offset((min(row, self.document.line_count - 1), column))


class Editor(TextArea):
    def __init__(self, text: str = "", **options: Any) -> None:
        self._component_styles_kept: dict[object, Style] = {}
        super().__init__(compact=True, highlight_cursor_line=False, **options)
        self.cursor_blink = False  # an idle app should not wake up
        self._use_exact_document(text)

    def get_component_rich_style(
        self, *names: str, partial: bool = False, default: Style | None = None
    ) -> Style:
        """Textual works six of these out again at every keystroke."""
        key = names, partial, default, self.app.theme
        if key not in self._component_styles_kept:
            style = super().get_component_rich_style(*names, partial=partial, default=default)
            self._component_styles_kept[key] = style
        return self._component_styles_kept[key]

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._component_styles_kept.clear()

    def _use_exact_document(self, text: str) -> None:
        self.document = ExactDocument(text)
        self.wrapped_document = _ClampedWrapping(self.document, self.wrap_width, self.indent_width)
        self.navigator = DocumentNavigator(self.wrapped_document)

    def load_text(self, text: str) -> None:
        super().load_text("")
        self._use_exact_document("")
        self.insert(text)  # an edit, so that the editor lays it out
        self.history.clear()

    def on_paste(self, event: events.Paste) -> None:
        """Textual calls a subclass's handler before its own, which inserts the text."""
        event.text = with_line_feeds(event.text)

    def get_line(self, line_index: int) -> Text:
        return Text(same_width_safe(self.document.get_line(line_index)), end="", no_wrap=True)


class StateEditor(Editor):
    """Shows a text that the session owns, and reports each edit before anything else can happen.

    Textual's `Changed` message comes later, by when the session may have changed the text too.
    """

    def __init__(self, on_edit: Callable[[str], None], **options: Any) -> None:
        self._on_edit = on_edit
        self.known_text = ""
        self.showing = True  # the change being made is the session's own
        super().__init__(**options)
        self.showing = False

    def _report(self) -> None:
        if not self.showing and (text := self.text) != self.known_text:
            self.known_text = text
            self._on_edit(text)

    def edit(self, edit: Edit) -> EditResult:
        result = super().edit(edit)
        self._report()
        return result

    def undo(self) -> None:
        super().undo()
        self._report()

    def redo(self) -> None:
        super().redo()
        self._report()

    def put(self, text: str) -> None:
        self.load_text(text)
        self.move_cursor(self.document.end)

    def show(self, text: str) -> None:
        if text != self.known_text:
            self.showing = True
            self.put(text)
            self.known_text = text
            self.showing = False
