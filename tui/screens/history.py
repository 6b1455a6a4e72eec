"""Stored conversations: search, open, rename, and delete with undo."""

from typing import ClassVar, NamedTuple

from rich.style import Style
from rich.text import Text
from textual.binding import Binding, BindingType

from glasschat.tui.conversations.search import Summary, query_words
from glasschat.tui.conversations.tree import Conversation
from glasschat.tui.drawing.layout import spread
from glasschat.tui.screens.dialogs import Ask, Picker
from glasschat.tui.session.session import Session
from glasschat.tui.text import one_line, when_label

UNDERLINE = Style(underline=True)
DATE_WIDTH = 18
NARROWEST_WITH_DATES = 50


class Found(NamedTuple):
    conversation: str
    message: str  # the id of the one that the search matched, if any
    word: str


class HistoryScreen(Picker[Found]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f2", "rename", "rename"),
        Binding("ctrl+d", "delete", "delete", priority=True),
        Binding("ctrl+z", "undo", "undo delete", priority=True),
    ]

    def __init__(self, session: Session, query: str = "") -> None:
        super().__init__("Conversations", "Search every message", value=query)
        self._session = session
        self._found: list[Summary] = []
        self._deleted: list[Conversation] = []

    def on_mount(self) -> None:
        self.on_input_changed()

    def on_input_changed(self) -> None:
        self.in_order(self._list)

    def on_resize(self) -> None:
        self.call_after_refresh(lambda: self._draw(self.choices.highlighted or 0))

    def _columns(self, title: Text, messages: str, changed: str) -> Text:
        if self.row_width < NARROWEST_WITH_DATES:
            return title
        figures = Text.assemble((f" {messages}{changed:>{DATE_WIDTH}}", self.palette.muted))
        return spread(title, figures, self.row_width)

    def _row(self, summary: Summary) -> Text:
        palette = self.palette
        is_open = summary.id == self._session.state.conversation.id
        title = Text.assemble(("● " if is_open else "  ", palette.accent), one_line(summary.label))
        row = self._columns(title, f"{summary.messages:,}", when_label(summary.updated))
        if not summary.excerpt:
            return row
        excerpt = Text.assemble((f"    {one_line(summary.excerpt)}", palette.muted))
        if words := query_words(self.field.value):
            excerpt.highlight_words(words, palette.accent + UNDERLINE, case_sensitive=False)
        return Text.assemble(row, "\n", excerpt)

    def _draw(self, highlighted: int) -> None:
        title = Text.assemble(("  title", self.palette.muted))
        self.name_columns(self._columns(title, "messages", "last changed"))
        self.fill([self._row(summary) for summary in self._found], highlighted)

    async def _list(self, highlighted: int = 0) -> None:
        self._found = await self._session.storage.summaries(self.field.value)
        self._draw(highlighted)
        self.say("" if self._found else "No conversations found.")

    def chosen(self, number: int | None) -> None:
        if number is not None:
            words = query_words(self.field.value)
            summary = self._found[number]
            self.finish(Found(summary.id, summary.hit, words[0] if words else ""))

    def action_rename(self) -> None:
        if (number := self.choices.highlighted) is None:
            return
        summary = self._found[number]

        async def rename(title: str) -> None:
            await self._session.history.rename(summary.id, title)
            await self._list(number)

        self.ask(Ask("New title", summary.label), rename)

    def action_delete(self) -> None:
        async def delete() -> None:
            if (number := self.choices.highlighted) is not None:
                summary = self._found[number]
                self._deleted.append(await self._session.history.delete(summary.id))
                await self._list(number)
                self.say(
                    f"Deleted “{one_line(summary.label)}”. ctrl+z brings it back while this page "
                    "is open."
                )

        self.in_order(delete)

    def action_undo(self) -> None:
        async def undo() -> None:
            if self._deleted:
                self._session.history.restore(self._deleted.pop())
                await self._list(self.choices.highlighted or 0)

        self.in_order(undo)
