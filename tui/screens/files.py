"""Type a path, complete it, or browse to it."""

import os
from collections.abc import Awaitable, Callable
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from glasschat.engine.prefixes import common_prefix
from glasschat.tui import paths
from glasschat.tui.screens.dialogs import Picker
from glasschat.tui.screens.overwriting import OverwriteQuestion
from glasschat.tui.text import one_line, size_label
from glasschat.weights.common.system.shell import with_slashes

type UsePath = Callable[[str], Awaitable[OverwriteQuestion | None]]


def _common_start(texts: list[str]) -> str:
    """What the first and the last in order share, all share."""
    first = min(texts, default="")
    return first[: common_prefix(first, max(texts, default=""))]


def _file_size(size: int) -> str:
    """Most text files would be 0.0 MB."""
    if size < 1000:
        return f"{size} B"
    return f"{size / 1000:.0f} kB" if size < 999_500 else size_label(size)


class FilePicker(Picker[OverwriteQuestion]):
    """It stays open, with what was typed, for as long as `use` fails.

    It closes with whatever `use` returns: a question that is still to be asked, or None.
    """

    BINDINGS: ClassVar[list[BindingType]] = [Binding("tab", "complete", "complete", priority=True)]

    def __init__(
        self,
        heading: str,
        use: UsePath,
        value: str = "",
        *,
        several: bool = False,
    ) -> None:
        placeholder = "Paths, or a pattern such as src/**/*.py" if several else "A path"
        super().__init__(heading, placeholder, small=True, value=value)
        self._use = use
        self._several = several
        self._entries: list[paths.Entry] = []

    def on_mount(self) -> None:
        self.on_input_changed()

    def on_input_changed(self) -> None:
        typed = self.field.value
        self._entries = paths.completions(typed, several=self._several)
        if not typed or with_slashes(typed).endswith("/"):
            self._entries.insert(0, paths.Entry("../", f"{typed}../", None))
        self.choices.set_options([self._row(entry) for entry in self._entries])
        self.choices.highlighted = None  # so that enter takes the text as it is
        self.say("")

    def _row(self, entry: paths.Entry) -> Text:
        if entry.size is None:
            return Text.assemble(" " * 9, (one_line(entry.name), self.palette.accent))
        return Text.assemble(
            (f"{_file_size(entry.size):>7}  ", self.palette.muted), one_line(entry.name)
        )

    def _type(self, text: str) -> None:
        self.field.value = text
        self.field.cursor_position = len(text)

    def action_complete(self) -> None:
        """As a shell does, as far as the entries agree; from there, to the first of them."""
        if self.choices.highlighted is not None:
            completed = self._entries[self.choices.highlighted].completed
            self._type(completed)
            return
        texts = [entry.completed for entry in self._entries if entry.name != "../"]
        common = _common_start(texts)
        if len(common) > len(self.field.value) or len(texts) == 1:
            self._type(common)
        elif texts:
            self.choices.highlighted = len(self._entries) - len(texts)

    def chosen(self, number: int | None) -> None:
        if number is not None:
            self._type(self._entries[number].completed)
        typed = self.field.value
        if with_slashes(typed).endswith("/") or not typed.strip():
            return
        if os.path.isdir(paths.to_path(typed)):  # noqa: PTH112  # this one never raises
            self._type(f"{typed}/")
            return

        async def use() -> None:
            self.finish(await self._use(typed))

        self.in_order(use)
