"""Stored conversations: search, open, rename, and delete with undo."""

import json
from collections.abc import Callable
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from glasschat.tui.conversations import exchange
from glasschat.tui.conversations.store import Store, Summary
from glasschat.tui.drawing.text import one_line, when_label
from glasschat.tui.screens.dialogs import Ask, Picker


class HistoryScreen(Picker[str]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f2", "rename", "rename"),
        Binding("ctrl+d", "delete", "delete", priority=True),
        Binding("ctrl+z", "undo", "undo delete", priority=True),
    ]

    def __init__(self, store: Store, on_change: Callable[[str, str | None], None]) -> None:
        """`on_change` is told a conversation's new title, or None if it has been deleted."""
        super().__init__("Conversations", "Search every message")
        self._store, self._on_change = store, on_change
        self._found: list[Summary] = []
        self._deleted: list[str] = []

    def on_mount(self) -> None:
        self.on_input_changed()

    def on_input_changed(self) -> None:
        async def search() -> None:
            self._list()

        self.attempt(search)

    def _list(self, highlighted: int = 0) -> None:
        self._found, muted = self._store.summaries(self.field.value), self.palette.muted
        rows = [
            Text.assemble(
                (f"{when_label(s.updated)} {s.messages:>4}  ", muted),
                one_line(s.label),
                (f"  {one_line(s.excerpt)}", muted),
            )
            for s in self._found
        ]
        self.fill(rows, highlighted)
        self.say("" if rows else "No conversations found.")

    def chosen(self, number: int | None) -> None:
        if number is not None:
            self.finish(self._found[number].id)

    def action_rename(self) -> None:
        async def rename() -> None:
            if (number := self.choices.highlighted) is not None:
                summary = self._found[number]
                if title := await self.app.push_screen_wait(Ask("New title", summary.label)):
                    self._store.rename(summary.id, title)
                    self._on_change(summary.id, title)
                    self._list(number)

        self.attempt(rename, "rename")

    def action_delete(self) -> None:
        async def delete() -> None:
            if (number := self.choices.highlighted) is not None:
                conversation = self._store.load(self._found[number].id)
                self._deleted.append(exchange.to_json(conversation))
                self._on_change(conversation.id, None)
                self._store.delete(conversation.id)
                self._list(number)
                self.say(
                    f"Deleted “{one_line(conversation.label)}”. ctrl+z brings it back while this "
                    "page is open."
                )

        self.attempt(delete, "change")

    def action_undo(self) -> None:
        async def undo() -> None:
            if self._deleted:
                self._store.save(exchange.from_export(json.loads(self._deleted[-1])))
                self._deleted.pop()
                self._list(self.choices.highlighted or 0)

        self.attempt(undo, "change")
