"""An encoder's page: a text, and the candidates or labels that follow its typing."""

import asyncio
from functools import partial
from typing import ClassVar, NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from glasschat.engine.encoders.results import Verdict
from glasschat.engine.service.requests import Judge, ReadText
from glasschat.tui.drawing.key_hints import KeyHint, short_key
from glasschat.tui.drawing.verdict import verdict_lines
from glasschat.tui.keymap import ACTIONS
from glasschat.tui.screens.inspector.screen import InspectorScreen
from glasschat.tui.screens.page import Page
from glasschat.tui.session.inspection import Passage
from glasschat.tui.session.notices import Notice
from glasschat.tui.session.state import State
from glasschat.tui.text import safe
from glasschat.tui.widgets.bindings import binding
from glasschat.tui.widgets.editors import Editor
from glasschat.tui.widgets.figure import FigureView
from glasschat.tui.widgets.messages import Perform
from glasschat.weights.common.errors import GlasschatError
from glasschat.weights.encoders.spec import EncoderSpec, MaskHead

TYPING_PAUSE = 0.05
CANDIDATES = 20
TO_FILL = "The capital of France is {}."
TO_CLASSIFY = "This film was a joy from start to finish."


class Typed(NamedTuple):
    text: str
    mask: str  # its spelling in that text


class EncoderScreen(Page[None]):
    """An encoder cannot chat, so this stays open until another model takes its place."""

    AUTO_FOCUS = "Editor"
    ESCAPE_HINT = "models"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "mask", "mask"),
        Binding(ACTIONS["inspector"].keys, "inspect", show=False, priority=True, id="inspector"),
        binding(ACTIONS["models"]),
        Binding("ctrl+c", "app.perform('interrupt')", show=False),
        Binding("pagedown", "scroll(1)", show=False, priority=True),
        Binding("pageup", "scroll(-1)", show=False, priority=True),
    ]

    def __init__(self, state: State, earlier: Typed | None) -> None:
        self._info = info = state.engine.ready()
        assert isinstance(info.spec, EncoderSpec)
        self._fills = isinstance(info.spec.head, MaskHead)
        super().__init__(info.label, "an encoder: it reads both ways, and writes nothing")
        self._state = state
        self._shown_notice: Notice | None = None
        text = TO_FILL.format(info.mask) if self._fills else TO_CLASSIFY
        if earlier:
            text = earlier.text.replace(earlier.mask, info.mask) if earlier.mask else earlier.text
        elif state.file:
            text = state.conversation.document
        self._editor = Editor(text=text)
        self._hint = Static(markup=False, classes="hint")
        self._figure = FigureView()
        named = {"inspector": "inspect", "quit": "quit"}
        keys = {label: state.keymap.keys(action) for action, label in named.items()}
        self._own_hints = [KeyHint(short_key(k[0]), label, k[0]) for label, k in keys.items() if k]

    @property
    def typed(self) -> Typed:
        return Typed(self._editor.text, self._info.mask)

    def _hints(self) -> list[KeyHint]:
        return [*super()._hints(), *self._own_hints]

    def content(self) -> ComposeResult:
        yield from (self._editor, self._hint, self._figure)

    def on_mount(self) -> None:
        self._editor.move_cursor(self._editor.document.end)
        self.on_text_area_changed()

    def on_screen_resume(self) -> None:
        self.show_progress()

    def show_progress(self) -> None:
        if self._state.engine.info is not self._info:
            self.finish()
        elif (notice := self._state.notifier.notice) and notice is not self._shown_notice:
            self._shown_notice = notice
            self.say(notice.text, error=notice.error)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "mask" or self._fills

    async def _verdict(self) -> Verdict:
        text = self._editor.text
        return (
            await self._state.engine.ask(Judge(text, CANDIDATES)) if text.strip() else Verdict(())
        )

    def on_text_area_changed(self) -> None:
        self.attempt(self._follow_typing)

    async def _follow_typing(self) -> None:
        await asyncio.sleep(TYPING_PAUSE)
        try:
            verdict = await self._verdict()
        except GlasschatError:
            self._show(Verdict(()))  # or the last odds would stand under another text
            raise
        self._show(verdict)

    def _show(self, verdict: Verdict) -> None:
        hint = "The model's probabilities follow your typing."
        if self._fills and self._info.mask not in self._editor.text:
            hint = f"Press tab to put {self._info.mask} in the place of a word."
        count = (
            f"{len(verdict.tokens):,} of {self._info.context:,} tokens. " if verdict.tokens else ""
        )
        self._hint.update(safe(count + hint))
        self._figure.show_figure(partial(verdict_lines, verdict))

    def action_mask(self) -> None:
        self._editor.replace(
            self._info.mask, *self._editor.selection, maintain_selection_offset=False
        )

    def action_scroll(self, pages: int) -> None:
        self._figure.scroll_by_page(pages)

    def action_inspect(self) -> None:
        async def inspect() -> None:
            tokens = await self._state.engine.ask(ReadText(self._editor.text))
            passage = Passage(tokens, len(tokens) - 1, {})
            await self.app.push_screen(InspectorScreen(self._state.engine, passage))

        self.in_order(inspect)

    def action_close(self) -> None:
        self.post_message(Perform("models"))
