"""The probability panel. In step mode it has the keyboard."""

import math
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from glasschat.engine.steps import Candidate, Step
from glasschat.tui.conversations.unsure import UNLIKELY
from glasschat.tui.drawing import candidates
from glasschat.tui.drawing.charts import sparkline
from glasschat.tui.drawing.layout import side_by_side, spread, wrapped
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.drawing.tokens import COLOURINGS, FORCED_MARK, legend
from glasschat.tui.drawing.unsure import unsure_rows
from glasschat.tui.session.session import Session
from glasschat.tui.session.state import Mode
from glasschat.tui.text import one_line
from glasschat.tui.widgets.bindings import bindings
from glasschat.tui.widgets.lines import Drawing, Pointed
from glasschat.tui.widgets.messages import Submit

MOST_SURPRISE = 8  # bits, at the top of the sparkline
STREAMING_ROWS = 10
TWO_COLUMNS = 72  # from this width, the notes go beside the candidates
NOTES_WIDTH = 31


def _surprise_line(steps: list[Step], width: int, palette: Palette) -> Text:
    title = "surprise "
    scale = f" 0–{MOST_SURPRISE} bits"
    shares = [-step.logprob / math.log(2) / MOST_SURPRISE for step in steps]
    curve = sparkline(shares, max(1, width - len(title) - len(scale)))
    return Text.assemble((title, palette.muted), (curve, palette.accent), (scale, palette.muted))


def _title(title: str, remark: str, width: int, palette: Palette) -> Text:
    return spread(Text.assemble((title, BOLD)), Text.assemble((remark, palette.muted)), width)


class Panel(Drawing, can_focus=True, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [
        *bindings(stepping=True),
        *(Binding(str(rank), f"pick({rank})") for rank in range(1, 10)),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(self._lines)
        self._session = session
        self._state = session.state
        # What a click on each row does: pick a candidate, or go to a token.
        self.rows: dict[int, Candidate | int] = {}
        self._clickable_width = 0

    def allow_focus(self) -> bool:
        return self._state.stepping

    def action_pick(self, rank: int) -> None:
        self.post_message(Submit(partial(self._session.stepper.pick_rank, rank)))

    def on_pointed(self, event: Pointed) -> None:
        session = self._session
        node = self._state.node
        target = self.rows.get(event.row) if event.column < self._clickable_width else None

        async def pick(candidate: Candidate) -> None:
            await session.navigator.enter_step_mode()
            await session.stepper.pick(candidate)

        if isinstance(target, int):
            self.post_message(Submit(partial(session.navigator.go_to, node, target)))
        elif target and not self._state.writing:
            self.post_message(Submit(partial(pick, target)))

    def _lines(self, width: int, palette: Palette) -> list[Text]:
        state = self._state
        self.rows = {}
        self._clickable_width = width
        step = state.step
        if step is None or not step.top:
            heading = _title(self._step_title(), "", width, palette)
            return [heading, *wrapped(self._excuse(step), width, palette.muted)]
        if not state.stepping and not state.writing:
            return self._at_rest(width, palette)
        entropy = "" if step.entropy is None else f"entropy {step.entropy:.1f} bits"
        lines = [_title(self._step_title(), entropy, width, palette)]
        room = self.size.height - len(lines)
        if width < TWO_COLUMNS:
            notes = [Text(), *self._notes(step, width, palette)][: max(0, room - 6)]
            return lines + self._candidates(step, width, room - len(notes), palette) + notes
        self._clickable_width = column = width - NOTES_WIDTH - 3
        notes = self._notes(step, NOTES_WIDTH, palette)[:room]
        return lines + side_by_side(self._candidates(step, column, room, palette), notes, column)

    def _at_rest(self, width: int, palette: Palette) -> list[Text]:
        state = self._state
        words = state.unsure_words
        remark = f"{state.keymap['unsure_word']} goes to them" if words else ""
        lines = [_title("Least certain words", remark, width, palette)]
        notes = wrapped(self._authorship(), width, palette.muted) if self._authorship() else []
        if state.display.as_tokens:
            notes += self._legend(width, palette)
        if not words:
            sure = f"None: no word that the model chose for this answer was {UNLIKELY}."
            return [*lines, *wrapped(sure, width, palette.muted), *notes]
        room = max(2, self.size.height - len(lines) - len(notes))
        for line, token in unsure_rows(state.steps_of(state.node), words, width, room, palette):
            if token is not None:
                self.rows[len(lines)] = token
            lines.append(line)
        return lines + notes

    def _step_title(self) -> str:
        state = self._state
        if state.mode is Mode.PLAYING:
            return f"Playing, {state.rate:g}/s"
        if state.writing or not state.stepping:
            return "Next token"
        if state.at_next:
            return "Next token, paused"
        total = len(state.steps_of(state.node))
        return f"Token {state.index + 1:,} of {total:,}" if total else "Tokens"

    def _excuse(self, step: Step | None) -> str:
        if step:
            return "No probabilities were computed for this token."
        if self._session.replies.background.running or (self._state.at_next and self._session.busy):
            return "Computing…"
        return "The model's candidates for each token appear here, with their probabilities."

    def _candidates(self, step: Step, width: int, rows: int, palette: Palette) -> list[Text]:
        state = self._state
        info = state.engine.info
        room = max(2, rows - 2 - len(state.previews))
        highlighted = state.candidate.id if state.stepping and state.candidate else None
        shown = candidates.visible_candidates(
            step, room if state.stepping else min(room, STREAMING_ROWS), highlighted
        )
        served = step.entropy is None
        lines = [candidates.candidate_heading(palette, served=served, width=width)]
        for candidate in shown:
            self.rows[len(lines) + 1] = candidate  # under the title
            chosen = candidate.id == step.id
            selected = candidate.id == highlighted
            lines.append(
                candidates.candidate_row(
                    candidate, width, palette, chosen=chosen, selected=selected
                )
            )
            if candidate.id in state.previews:
                preview = one_line(state.previews[candidate.id]) or "(ends)"
                lines.append(Text.assemble((f"     ↳ {preview}", palette.muted)))
        same = info and not served and state.node.vocabulary in ("", info.vocabulary)
        vocabulary = info.vocab_size if info and same else 0
        return [*lines, candidates.remainder_row(step, shown, vocabulary, palette, width=width)]

    def _authorship(self) -> str:
        """Says whose numbers these are, unless all are those of the model in the status line."""
        state = self._state
        info = state.engine.info
        model = state.other_model(state.node)
        if not model:
            return ""
        if info and state.at_next:
            return f"computed by {one_line(info.label)}; the tokens before by {one_line(model)}"
        return f"computed by {one_line(model)}"

    def _notes(self, step: Step, width: int, palette: Palette) -> list[Text]:
        state = self._state
        lines = wrapped(self._authorship(), width, palette.muted) if self._authorship() else []
        lines += candidates.stage_summary(step, width, palette)
        if state.stepping:
            lines += candidates.draw_bar(step, width, palette)
        if state.stepping or state.display.as_tokens:
            lines += self._legend(width, palette)
        return lines

    def _legend(self, width: int, palette: Palette) -> list[Text]:
        state = self._state
        steps = state.steps_of(state.node)
        colouring = COLOURINGS[state.display.colouring]
        lines = [
            _surprise_line(steps, width, palette),
            legend(colouring.name, colouring.legend, palette.surprise, palette),
        ]
        if not all(map(colouring.is_known, steps)):
            lines.append(Text.assemble((f"grey: {colouring.name} unknown", palette.muted)))
        if any(step.forced for step in steps):
            lines.append(Text.assemble((f"{FORCED_MARK} marks a forced token", palette.muted)))
        return lines
