"""Choose a model."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import OptionList, Static

from glasschat.engine.options import Available, ModelOptions
from glasschat.engine.service.client import EngineClient
from glasschat.engine.service.requests import ConvertedCopies, FreeMemory, ListModels
from glasschat.tui.drawing.model_table import (
    CURRENT_MARK,
    LEGEND,
    model_summary,
    model_table,
    short_names,
)
from glasschat.tui.screens.dialogs import Choose, Picker
from glasschat.tui.text import one_line, size_label
from glasschat.weights.common.errors import CheckpointError, GlasschatError
from glasschat.weights.sources.names import local_path, parse_hub_id


class Choice(NamedTuple):
    model: str
    server: str | None = None


class Entry(NamedTuple):
    """A listed model, the name that it is shown by, and what choosing it gives."""

    model: Available
    label: str
    choice: Choice

    def matches(self, query: str) -> bool:
        names = f"{self.model.name} {self.label}".casefold()
        return self.is_called(query) or all(word in names for word in query.casefold().split())

    def is_called(self, query: str) -> bool:
        names = {self.model.model, self.model.name, self.model.name.rpartition("/")[2]}
        names |= {name.removesuffix(":latest") for name in names}
        return query.casefold() in {name.casefold() for name in names}


def sure_choice(query: str, entries: list[Entry]) -> Choice | None:
    """What the query means, if that is beyond doubt. The order is that of --model."""
    if not query:
        return None
    if local_path(query):
        return Choice(query)
    if named := [entry for entry in entries if entry.is_called(query)]:
        return named[0].choice if len(named) == 1 else None
    if "://" in query:
        return Choice(query)
    with suppress(CheckpointError):
        if "/" in parse_hub_id(query).repo:
            return Choice(query)
    ready = [e for e in entries if e.matches(query) and (e.model.downloaded or e.choice.server)]
    return ready[0].choice if len(ready) == 1 else None


class ModelsScreen(Picker[Choice]):
    """Lists the models here, on `server` and to download.

    `held_bytes` is the memory that the current model would give back. With `accept`, a query
    whose meaning is beyond doubt is chosen unasked.
    """

    DEFAULT_CSS = """
    ModelsScreen #columns { height: 1; text-wrap: nowrap; text-overflow: ellipsis; }
    ModelsScreen #details { height: auto; min-height: 4; max-height: 6; border-top: solid $panel; }
    ModelsScreen #totals { height: auto; color: $text-muted; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+d", "prune", "prune converted copies", priority=True)
    ]

    def __init__(
        self,
        current: ModelOptions,
        server: str | None,
        held_bytes: int = 0,
        query: str = "",
        accept: bool = False,
    ) -> None:
        super().__init__("Models", "Filter, or type a Hugging Face id, a URL or a path")
        self._current = current
        self._server = server or current.server
        self._held_bytes = held_bytes
        self._first_query = one_line(query, len(query))
        self._accept = accept
        self._column_names = Static(markup=False, id="columns")
        self._details = Static(markup=False, id="details")
        self._totals = Static("Looking for models…", markup=False, id="totals")
        self._listed = asyncio.Event()
        self._entries: list[Entry] = []
        self._free = 0
        self._converted = 0
        self._shown: list[Entry] = []
        self._shown_query = ""
        # By query, so that it makes no difference which half-typed queries were drawn.
        self._highlights: dict[str, int | None] = {}

    def content(self) -> ComposeResult:
        yield from (self.field, self._column_names, self.choices, self._details, self._totals)

    def on_mount(self) -> None:
        self.field.select_on_focus = False
        self.field.insert_text_at_cursor(self._first_query)
        self.attempt(self._list)
        if self._accept:
            self.in_order(self._accept_if_sure)

    async def _list(self) -> None:
        try:
            with closing(EngineClient()) as engine:  # one of its own: the chat's may be loading
                self._free = max(await engine.ask(FreeMemory()) + self._held_bytes, 0)
                self._converted = await engine.ask(ConvertedCopies())
                here = await engine.ask(ListModels(current=self._current, free=self._free))
                self._set_models(here)
                if self._server:
                    self._set_models(await self._served(engine, self._server) + here)
        finally:
            self._listed.set()
            self._show_totals()

    async def _served(self, engine: EngineClient, server: str) -> list[Available]:
        self._totals.update("Asking the server for its models…")
        served = []
        try:
            served = await engine.ask(ListModels(server, self._current))
        except GlasschatError as error:
            self.say(str(error), error=True)
        if self._current.server and self._current.model and not any(m.current for m in served):
            name = str(self._current.model)
            served.insert(0, Available(name, name, "server", current=True))
        return served

    def _set_models(self, models: list[Available]) -> None:
        labels = short_names(models)
        self._entries = list(map(Entry, models, labels, map(self._choice_of, models), strict=True))
        self._highlights.clear()
        self._draw()

    def _choice_of(self, model: Available) -> Choice:
        if model.source == "server":
            return Choice(model.model, self._current.server if model.current else self._server)
        return Choice(self._current.full_name if model.current else model.model)

    @property
    def _query(self) -> str:
        return self.field.value.strip()

    def on_input_changed(self) -> None:
        self._follow_query()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def _follow_query(self) -> None:
        if self._query != self._shown_query:
            self._draw()

    def _draw(self) -> None:
        query = self._shown_query = self._query
        models = [entry.model for entry in self._entries]
        labels = [entry.label for entry in self._entries]
        heading, *table = model_table(models, labels, self._free, self.row_width, self.palette)
        numbers = [number for number, entry in enumerate(self._entries) if entry.matches(query)]
        self._shown = [self._entries[number] for number in numbers]
        rows = [table[number] for number in numbers]
        if query:
            place = " on this machine" if self._server else ""
            rows.append(Text(f"  Load “{one_line(query)}”{place}", self.palette.muted))
        self._column_names.update(heading if numbers else "")
        highlighted = self._highlights.get(query)
        self.fill(rows, self._first_highlight() if highlighted is None else highlighted)
        self._show_details()

    def _first_highlight(self) -> int:
        query = self._shown_query
        for number, entry in enumerate(self._shown):
            wanted = entry.is_called(query) if query else entry.model.current
            if wanted:
                return number
        return 0

    @on(OptionList.OptionHighlighted)
    def _show_details(self) -> None:
        number = self.choices.highlighted
        if number is None:
            self._details.update("")
        elif number >= len(self._shown):
            self._details.update("As typed: a folder, a GGUF file, or a model on Hugging Face.")
        else:
            model = self._shown[number].model
            details = Text.assemble((one_line(model.model), "bold"))
            if model.current:
                details.append(f"  {CURRENT_MARK} current", self.palette.accent)
            if model.current and self._current.adapter:
                details.append(f", with the adapter {one_line(str(self._current.adapter))}")
            self._details.update(details.append(f"\n{model_summary(model)}"))

    def _show_totals(self) -> None:
        totals = []
        if self._entries:
            held = " once the current model is unloaded" if self._held_bytes else ""
            totals.append(f"{size_label(self._free)} of memory is free{held}.")
        if self._converted:
            totals.append(f"Converted copies take {size_label(self._converted)} of disk.")
        legend = [LEGEND] if self._entries else []
        self._totals.update("\n".join([*legend, " ".join(totals)]))

    def _once_listed(self, job: Callable[[], Awaitable[None]]) -> None:
        """A key that comes before the list does what it would have done after."""

        async def when_ready() -> None:
            await self._listed.wait()
            self._follow_query()
            await job()

        self.in_order(when_ready)

    async def action_list(self, action: str) -> None:
        async def move() -> None:
            await self.choices.run_action(action)
            self._highlights[self._shown_query] = self.choices.highlighted

        self._once_listed(move)

    def action_choose(self) -> None:
        async def choose() -> None:
            self.chosen(self.choices.highlighted)

        self._once_listed(choose)

    async def _accept_if_sure(self) -> None:
        await self._listed.wait()
        if choice := sure_choice(self._first_query.strip(), self._entries):
            self.finish(choice)

    def chosen(self, number: int | None) -> None:
        if number is None:
            return
        if number < len(self._shown):
            self.finish(self._shown[number].choice)
        else:
            self.finish(Choice(self._shown_query))

    def action_prune(self) -> None:
        self._once_listed(self._offer_to_prune)

    async def _offer_to_prune(self) -> None:
        if not self._converted:
            self.say("There are no converted copies.")
            return
        question = (
            f"Delete {size_label(self._converted)} of converted copies? They are made again "
            "when needed."
        )
        self.ask(Choose(question, ["Keep them", "Delete them"]), self._prune)

    async def _prune(self, agreed: int) -> None:
        if agreed:
            with closing(EngineClient()) as engine:
                self._converted = await engine.ask(ConvertedCopies(remove=True))
            self._show_totals()
