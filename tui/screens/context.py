"""Exactly what the model reads, template and control tokens included, with each token scored."""

from contextlib import aclosing
from typing import ClassVar

from rich.style import Style
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from glasschat.engine.service.requests import Place, Score
from glasschat.engine.steps import Step, Token
from glasschat.tui.drawing import candidates
from glasschat.tui.drawing.layout import wrapped
from glasschat.tui.drawing.palette import BOLD, CURSOR, Palette
from glasschat.tui.drawing.tokens import COLOURINGS, flowing_label, legend
from glasschat.tui.screens.inspector.screen import InspectorScreen
from glasschat.tui.screens.page import Page
from glasschat.tui.session.engine import EngineConnection
from glasschat.tui.session.inspection import Passage
from glasschat.tui.text import plural, quoted_token
from glasschat.tui.widgets.lines import Drawing, Pointed, TokenText


class ContextScreen(Page[tuple[str, ...]]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "move(-1)", show=False),
        Binding("right", "move(1)", "token", key_display="←→"),
        Binding("up", "move(-10)", show=False),
        Binding("down", "move(10)", "ten tokens", key_display="↑↓"),
        Binding("home", "move(-1000000)", show=False),
        Binding("end", "move(1000000)", show=False),
        Binding("i", "inspect", "why"),
        Binding("f3", "inspect", show=False),
    ]

    def __init__(self, engine: EngineConnection, place: Place, tokens: list[Token]) -> None:
        count = plural(len(tokens), "token")
        super().__init__("What the model reads", f"{count}, scored by {engine.ready().label}")
        self._engine = engine
        self._place = place
        self._tokens = tokens
        self._steps: list[Step] = []
        self._cursor = 0
        self._text = TokenText()
        self._side = Drawing(self._side_lines, classes="side")

    def content(self) -> ComposeResult:
        yield Horizontal(self._text, self._side)

    def on_mount(self) -> None:
        self._text.set_labels([flowing_label(token.piece) for token in self._tokens])
        self.action_move(0)
        self.attempt(self._score)

    async def _score(self) -> None:
        async with aclosing(self._engine.stream(Score(self._place))) as batches:
            async for batch in batches:
                self._steps += batch
                self.action_move(0)

    def _style(self, token: int) -> Style:
        if token == self._cursor:
            return CURSOR
        scored = token < len(self._steps)
        return (
            COLOURINGS[0].style(self._steps[token], self.palette) if scored else self.palette.muted
        )

    def _side_lines(self, width: int, palette: Palette) -> list[Text]:
        if not self._tokens:
            return []
        token = self._tokens[self._cursor]
        place = f"  position {self._cursor:,}, id {token.id}"
        title = Text.assemble((quoted_token(token.piece), BOLD), (place, palette.muted))
        lines = [*wrapped(title, width), Text()]
        step = self._steps[self._cursor] if self._cursor < len(self._steps) else None
        if step and step.top:
            lines.append(candidates.candidate_heading(palette, width=width, sampled=False))
            shown = candidates.visible_candidates(step, max(10, self._side.size.height - 5))
            lines += [
                candidates.candidate_row(c, width, palette, chosen=c.id == step.id, sampled=False)
                for c in shown
            ]
        else:
            lines.append(
                Text.assemble(
                    ("Nothing predicts the first token." if step else "Scoring…", palette.muted)
                )
            )
        return [
            *lines,
            Text(),
            legend("probability", COLOURINGS[0].legend, palette.surprise, palette),
        ]

    def action_move(self, offset: int) -> None:
        self._cursor = max(0, min(len(self._tokens) - 1, self._cursor + offset))
        self._text.show(self._style, self._cursor)
        self._side.redraw()

    def on_pointed(self, event: Pointed) -> None:
        if (
            event.widget is self._text
            and (token := self._text.flow.token_at(event.column, event.row)) is not None
        ):
            self.action_move(token - self._cursor)

    def action_inspect(self) -> None:
        if self._tokens and self._engine.info:
            page = InspectorScreen(
                self._engine, Passage(self._tokens, max(0, self._cursor - 1), {})
            )
            self.app.push_screen(page, lambda parts: self.finish(parts) if parts else None)
