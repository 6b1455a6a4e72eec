"""Scroll or search the whole vocabulary, with each token's probability at the cursor."""

from glasschat.engine.service.requests import Place, SearchVocabulary
from glasschat.engine.steps import Candidate
from glasschat.tui.drawing.candidates import candidate_row
from glasschat.tui.screens.dialogs import Picker
from glasschat.tui.session.engine import EngineConnection

PAGE = 100
ROW_WIDTH = 72


class VocabularyScreen(Picker[Candidate]):
    def __init__(self, engine: EngineConnection, place: Place, type_key: str) -> None:
        super().__init__("Pick any token", "Part of a token, or #id", "rank  model sampler")
        self._engine = engine
        self._place = place
        self._type_key = type_key
        self._found: list[Candidate] = []
        self._more = False

    def on_mount(self) -> None:
        self.on_input_changed()

    def on_input_changed(self) -> None:
        self.in_order(lambda: self._fetch(0))

    async def action_list(self, action: str) -> None:
        await super().action_list(action)
        if self._more and (self.choices.highlighted or 0) > len(self._found) - PAGE // 2:
            self.in_order(lambda: self._fetch(len(self._found)))

    async def _fetch(self, offset: int) -> None:
        page = await self._engine.ask(SearchVocabulary(self._place, self.field.value, offset, PAGE))
        self._found = self._found[:offset] + page
        self._more = len(page) == PAGE
        rows = [candidate_row(candidate, ROW_WIDTH, self.palette) for candidate in page]
        if offset:
            self.choices.add_options(rows)
            return
        self.fill(rows)
        nothing = f"No token contains that. Go back and press {self._type_key} to type any text."
        self.say("" if page else nothing)

    def chosen(self, number: int | None) -> None:
        if number is not None:
            self.finish(self._found[number])
