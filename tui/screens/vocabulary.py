"""Scroll or search the whole vocabulary, with each token's probability at the cursor."""

from collections.abc import Callable

from rich.text import Text

from glasschat.engine.service.requests import Request
from glasschat.engine.steps import Candidate
from glasschat.tui.drawing.candidates import candidate_heading, candidate_row
from glasschat.tui.screens.dialogs import Picker
from glasschat.tui.session.engine import EngineConnection

type Search = Callable[[str, int, int], Request[list[Candidate]]]  # a query, an offset, a count
PAGE = 100


class VocabularyScreen(Picker[Candidate]):
    def __init__(
        self, engine: EngineConnection, search: Search, heading: str, advice: str, *, sampled: bool
    ) -> None:
        """`advice` is for a search that finds nothing."""
        super().__init__(heading, "Part of a token, or #id", "the whole vocabulary, at the cursor")
        self._engine = engine
        self._search = search
        self._advice = advice
        self._sampled = sampled
        self._found: list[Candidate] = []
        self._more = False

    def on_mount(self) -> None:
        self.on_input_changed()

    def on_input_changed(self) -> None:
        self.in_order(lambda: self._fetch(0))

    def on_resize(self) -> None:
        self.call_after_refresh(lambda: self._draw(self.choices.highlighted or 0))

    def on_mouse_scroll_down(self) -> None:
        """The list passes the wheel on once it is at its end."""
        if self._more:
            self.in_order(lambda: self._fetch(len(self._found)))

    def _rows(self, candidates: list[Candidate]) -> list[Text]:
        return [
            candidate_row(each, self.row_width, self.palette, sampled=self._sampled)
            for each in candidates
        ]

    def _draw(self, highlighted: int = 0) -> None:
        self.name_columns(
            candidate_heading(self.palette, width=self.row_width, sampled=self._sampled)
        )
        self.fill(self._rows(self._found), highlighted)

    async def action_list(self, action: str) -> None:
        await super().action_list(action)
        if self._more and (self.choices.highlighted or 0) > len(self._found) - PAGE // 2:
            self.in_order(lambda: self._fetch(len(self._found)))

    async def _fetch(self, offset: int) -> None:
        page = await self._engine.ask(self._search(self.field.value, offset, PAGE))
        self._found = self._found[:offset] + page
        self._more = len(page) == PAGE
        if offset:
            self.choices.add_options(self._rows(page))
            return
        self._draw()
        self.say("" if page else f"No token contains that. {self._advice}")

    def chosen(self, number: int | None) -> None:
        if number is not None:
            self.finish(self._found[number])
