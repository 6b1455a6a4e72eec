"""The probability panel. In step mode it has the keyboard."""

import math
from typing import Any

from rich.text import Text

from glasschat.engine.steps import Candidate, Step
from glasschat.tui.drawing import candidates
from glasschat.tui.drawing.charts import sparkline, spread, wrapped
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.drawing.text import one_line
from glasschat.tui.drawing.tokens import COLOURINGS, FORCED_MARK, legend
from glasschat.tui.session.chat import Chat
from glasschat.tui.session.stepper import Stepper
from glasschat.tui.widgets.lines import Drawing
from glasschat.tui.widgets.transcript import Transcript

MOST_SURPRISE = 8  # bits, at the top of the sparkline
STREAMING_ROWS = 10


def _surprise_line(steps: list[Step], width: int, palette: Palette) -> Text:
    title, scale = "surprise ", f" 0–{MOST_SURPRISE} bits"
    bits = [-step.logprob / math.log(2) for step in steps]
    room = max(1, width - len(title) - len(scale))
    curve = sparkline([value / MOST_SURPRISE for value in bits], room)
    return Text.assemble((title, palette.muted), (curve, palette.accent), (scale, palette.muted))


class Panel(Drawing, can_focus=True, inherit_bindings=False):
    def __init__(
        self, chat: Chat, stepper: Stepper, transcript: Transcript, **options: Any
    ) -> None:
        super().__init__(self._lines, **options)
        self._chat, self._stepper, self._transcript = chat, stepper, transcript
        self._selection: tuple[Step, int] | None = None
        self.rows: dict[int, Candidate] = {}

    def allow_focus(self) -> bool:
        return self._stepper.active

    @property
    def selected(self) -> Candidate | None:
        """The highlighted candidate: at first, the sampler's own choice."""
        if (step := self._stepper.step) is None:
            return None
        if self._selection and self._selection[0] is step:
            return candidates.all_candidates(step)[self._selection[1]]
        return step.chosen

    def move_selection(self, offset: int) -> bool:
        """False if that would run past the candidates that the step keeps."""
        step, selected = self._stepper.step, self.selected
        if step and selected:
            known = [candidate.id for candidate in candidates.all_candidates(step)]
            if (number := max(0, known.index(selected.id) + offset)) >= len(known):
                return False
            self._selection = step, number
            self.redraw()
        return True

    def _title(self) -> str:
        stepper = self._stepper
        if stepper.playing:
            return f"Playing, {stepper.rate:g}/s"
        if self._chat.writing or not stepper.node.parent:
            return "Next token"
        if stepper.at_next:
            return "Next token, paused"
        total = len(stepper.steps_of(stepper.node))
        return (
            f"Token {stepper.index + 1:,} of {total:,}"
            if stepper.active and total
            else "Last token"
        )

    def _lines(self, width: int, palette: Palette) -> list[Text]:
        stepper, step, info = self._stepper, self._stepper.step, self._chat.link.info
        entropy = f"entropy {step.entropy:.1f} bits" if step and step.entropy is not None else ""
        lines = [
            spread(
                Text.assemble((self._title(), BOLD)), Text.assemble((entropy, palette.muted)), width
            )
        ]
        self.rows = {}
        if step is None or not step.top:
            return lines + self._excuse(step, width, palette)
        foot = self._foot(step, width, palette)
        room = max(3, self.size.height - len(foot) - 3 - len(stepper.previews))
        selected = self.selected.id if stepper.active and self.selected else None
        shown = candidates.visible_candidates(
            step, room if stepper.active else min(room, STREAMING_ROWS), selected
        )
        served = step.entropy is None
        lines.append(candidates.candidate_heading(palette, width=width, served=served))
        for candidate in shown:
            self.rows[len(lines)] = candidate
            chosen, highlighted = candidate.id == step.id, candidate.id == selected
            lines.append(
                candidates.candidate_row(
                    candidate, width, palette, chosen=chosen, selected=highlighted
                )
            )
            if candidate.id in stepper.previews:
                preview = one_line(stepper.previews[candidate.id]) or "(ends)"
                lines.append(Text.assemble((f"     ↳ {preview}", palette.muted)))
        same = info and not served and stepper.node.vocabulary in ("", info.vocabulary)
        lines.append(
            candidates.remainder_row(
                step, shown, info.vocab_size if info and same else 0, palette, width=width
            )
        )
        return lines + foot

    def _excuse(self, step: Step | None, width: int, palette: Palette) -> list[Text]:
        if step:
            text = "No probabilities were computed for this token."
        elif self._chat.busy:
            text = "Computing…"
        else:
            text = "The model's candidates for each token appear here, with their probabilities."
        return wrapped(f"\n{text}", width, palette.muted)

    def _authorship(self) -> str:
        """Says whose numbers these are, unless all are those of the model in the status line."""
        stepper, info = self._stepper, self._chat.link.info
        model = stepper.other_model(stepper.node)
        if not model:
            return ""
        if info and stepper.at_next:
            return f"computed by {one_line(info.label)}; the tokens before by {one_line(model)}"
        return f"computed by {one_line(model)}"

    def _foot(self, step: Step, width: int, palette: Palette) -> list[Text]:
        stepper, node = self._stepper, self._stepper.node
        lines = [Text(), *candidates.stage_summary(step, width, palette)]
        if note := self._authorship():
            lines += wrapped(note, width, palette.muted)
        if stepper.active:
            lines += candidates.draw_bar(step, width, palette)
        if stepper.active or self._transcript.as_tokens:
            steps, colouring = stepper.steps_of(node), COLOURINGS[self._transcript.colouring]
            lines.append(_surprise_line(steps, width, palette))
            lines.append(legend(colouring.name, colouring.legend, palette.surprise, palette))
            if not all(map(colouring.is_known, steps)):
                lines.append(Text.assemble((f"grey: {colouring.name} unknown", palette.muted)))
            if any(s.forced for s in steps):
                lines.append(Text.assemble((f"{FORCED_MARK} marks a forced token", palette.muted)))
        return lines
