"""Many replies from one place, as they are drawn. Any one can become a branch."""

import time
from contextlib import aclosing
from dataclasses import replace
from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import OptionList, Static
from textual.widgets.option_list import Option

from glasschat.engine.generation.tally import distinct_answers
from glasschat.engine.service.requests import Place, Sample
from glasschat.engine.steps import Reason, Step
from glasschat.tui.conversations.building import WrittenReply
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.key_hints import KeyHint
from glasschat.tui.drawing.samples import (
    SampleRow,
    answer_line,
    answers_title,
    fork_rows,
    forks_title,
    samples_lines,
)
from glasschat.tui.screens.dialogs import MOVE, option_list
from glasschat.tui.screens.page import Page
from glasschat.tui.screens.picture import export_picture
from glasschat.tui.session.engine import EngineConnection
from glasschat.tui.text import safe

DRAWING_SHARE = 0.05  # of the time; a thousand samples are slow to list
ALL_ALIKE = "At temperature 0 every sample is the same. Raise it to see the others."


class SamplesScreen(Page[WrittenReply]):
    HINTS = (KeyHint("enter", "make it a branch", "enter"), MOVE, KeyHint("tab", "forks", "tab"))
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "stop", "stop"),
        Binding("e", "export", "export"),
    ]

    def __init__(self, engine: EngineConnection, place: Place, count: int) -> None:
        super().__init__("Samples")
        self._engine = engine
        self._place = place
        self._count = count
        self._model = engine.ready().label
        self._steps: dict[int, list[Step]] = {}
        self._reasons: dict[int, Reason | None] = {}
        self._stopped = False
        self._titles = Static(markup=False), Static(markup=False)
        self._lists = option_list(), option_list()
        self._samples: dict[OptionList, list[int]] = {}  # the one that each row stands for
        self._preview = Static(markup=False, id="preview")

    def content(self) -> ComposeResult:
        for title, rows in zip(self._titles, self._lists, strict=True):
            yield from (title, rows)
        yield self._preview

    def on_mount(self) -> None:
        self._draw()
        self.attempt(self._sample)
        if not self._place.sampling.temperature:
            self.say(ALL_ALIKE)

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    async def _sample(self) -> None:
        async with aclosing(self._engine.stream(Sample(self._place, self._count))) as events:
            due = 0.0
            async for event in events:
                for number, written in event.items():
                    self._steps.setdefault(number, []).extend(written.steps)
                    self._reasons[number] = written.reason
                if (started := time.monotonic()) >= due:
                    self._draw()
                    due = started + (time.monotonic() - started) / DRAWING_SHARE
        self._draw()

    def _texts(self) -> list[str]:
        return ["".join(step.text for step in steps) for steps in self._steps.values()]

    def _draw(self) -> None:
        if not self._preview.is_attached:
            return
        sampling = self._place.sampling
        ended = sum(reason is not None for reason in self._reasons.values())
        done = f"{'stopped at ' if self._stopped else ''}{ended} of {self._count} done"
        how = f"up to {sampling.max_tokens:,} tokens · seeds from {sampling.seed}"
        self.set_heading("Samples", f"{done} · {how} · {self._model}")
        canvas = Canvas(max(1, self._lists[0].size.width - 1), 0, self.palette)
        answers = distinct_answers(self._texts())
        total = len(self._steps)
        self._titles[0].update(answers_title(answers, total, canvas))
        self._titles[1].update(forks_title(canvas))
        listed = [SampleRow(answer_line(a, total, canvas), a.samples[0]) for a in answers]
        forks = fork_rows(list(self._steps.values()), canvas)
        for widget, rows in zip(self._lists, (listed, forks), strict=True):
            highlighted = widget.highlighted or 0
            self._samples[widget] = [sample for _, sample in rows]
            widget.set_options(Option(line) for line, _ in rows)
            widget.highlighted = min(highlighted, len(rows) - 1) if rows else None
        self._show_preview()

    @on(OptionList.OptionHighlighted)
    def _show_preview(self) -> None:
        widget = self.focused
        if isinstance(widget, OptionList) and widget.highlighted is not None:
            self._preview.update(safe(self._texts()[self._samples[widget][widget.highlighted]]))

    def on_descendant_focus(self) -> None:
        self._show_preview()

    @on(OptionList.OptionSelected)
    def _choose(self, event: OptionList.OptionSelected) -> None:
        samples = self._samples[event.option_list]
        number = list(self._steps)[samples[min(event.option_index, len(samples) - 1)]]
        sampling = self._place.sampling
        own = replace(sampling, seed=(sampling.seed or 0) + number)
        self.finish(WrittenReply(list(self._steps[number]), self._reasons[number], own))

    def action_stop(self) -> None:
        self._stopped = any(worker.node is self and worker.is_running for worker in self.workers)
        self.workers.cancel_node(self)
        self._draw()

    def action_export(self) -> None:
        answers = distinct_answers(self._texts())
        samples = [list(steps) for steps in self._steps.values()]
        export_picture(self, lambda c: samples_lines(answers, samples, c), self._model, "samples")
