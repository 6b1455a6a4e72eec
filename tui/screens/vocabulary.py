"""Scroll or search the whole vocabulary, with each token's probability at the cursor."""

from textual.widgets import OptionList

from glasschat.engine.service.requests import Place, SearchVocabulary
from glasschat.engine.steps import Candidate
from glasschat.tui.drawing.candidates import candidate_row
from glasschat.tui.screens.dialogs import Picker
from glasschat.tui.session.link import Link

PAGE = 100


class VocabularyScreen(Picker[Candidate]):
    def __init__(self, link: Link, place: Place) -> None:
        super().__init__("Pick any token", "Part of a token, or #id", "rank  model sampler")
        self._link, self._place = link, place
        self._found: list[Candidate] = []
        self._query, self._more = "", False

    def on_mount(self) -> None:
        self.on_input_changed()

    def on_input_changed(self) -> None:
        self.attempt(lambda: self._fetch(0))

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        if (
            self._more
            and self._query == self.field.value
            and event.option_index > len(self._found) - PAGE // 2
        ):
            self._more = False
            self.attempt(lambda: self._fetch(len(self._found)))

    async def _fetch(self, offset: int) -> None:
        query = self.field.value
        page = await self._link.ask(SearchVocabulary(self._place, query, offset, PAGE))
        self._found, self._query, self._more = self._found[:offset] + page, query, len(page) == PAGE
        rows = [candidate_row(candidate, 48, self.palette) for candidate in page]
        if offset:
            self.choices.add_options(rows)
        else:
            self.fill(rows)
            self.say(
                "" if page else "No token contains that. Go back and press t to type any text."
            )

    def chosen(self, number: int | None) -> None:
        async def first_match() -> None:
            await self._fetch(0)
            if self._found:
                self.finish(self._found[0])

        if self._query != self.field.value:  # enter came before the results did
            self.attempt(first_match)
        elif number is not None:
            self.finish(self._found[number])
