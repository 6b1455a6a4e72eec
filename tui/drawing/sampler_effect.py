"""What the sampling settings do to one token: its candidates before and after, and the draw."""

import math

from rich.cells import cell_len
from rich.text import Text

from glasschat.engine.steps import Candidate, Step
from glasschat.tui.drawing.candidates import (
    draw_bar,
    visible_candidates,
)
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.charts import bar, ruler, tick_labels
from glasschat.tui.drawing.graphs import leftward_bar, percent_tick, round_up
from glasschat.tui.drawing.layout import spread, wrapped
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.text import one_line, percent, quoted_token, token_label

AXIS_ROWS = 3
FEWEST_ROWS = 4
SPACED_FROM = 24  # rows, from which the bars have a gap between them
FIGURE_WIDTH = 7  # a probability at the tip of a bar
WIDEST_LABEL = 18


class _BackToBack:
    """Two bar charts on one scale, with the tokens between them, next to both their bars."""

    def __init__(self, shown: list[Candidate], canvas: Canvas) -> None:
        self._canvas = canvas
        longest = max(cell_len(token_label(c.piece)) for c in shown)
        self._label_width = min(longest + 2, WIDEST_LABEL, max(4, canvas.width // 4))
        self._side = max(FIGURE_WIDTH + 1, (canvas.width - self._label_width - 2) // 2)
        self._cells = self._side - FIGURE_WIDTH
        self._reach = round_up(max(max(math.exp(c.logprob), c.probability or 0) for c in shown))

    def axes(self) -> list[Text]:
        canvas = self._canvas
        left = self._side
        right = left + self._label_width + 1
        ticks = {left: "0", right: "0"}
        for share in (1, 0.5):
            for column in (left - round(share * self._cells), right + round(share * self._cells)):
                ticks.setdefault(column, percent_tick(share * self._reach))
        notches = dict.fromkeys(ticks, "┴") | {left: "┤", right: "├"}
        left_axis = ruler(left - self._cells, left, notches)
        right_axis = ruler(right, right + self._cells, notches)
        before = Text.assemble(("before ", canvas.palette.muted), ("model", BOLD))
        before.align("right", left + 1)
        after = Text.assemble(("sampler", BOLD), (" after", canvas.palette.muted))
        return [
            spread(before, after, right + after.cell_len),
            canvas.muted(tick_labels(ticks)),
            canvas.muted(left_axis + right_axis[left + 1 :]),
        ]

    def gap(self) -> Text:
        return self._canvas.muted(f"{' ' * self._side}│{' ' * self._label_width}│")

    def row(self, candidate: Candidate, *, chosen: bool) -> Text:
        palette = self._canvas.palette
        model = math.exp(candidate.logprob)
        blocks = leftward_bar(model / self._reach * self._cells, self._cells).lstrip()
        before = Text.assemble(f"{percent(model)} ", (blocks, palette.muted))
        before.align("right", self._side)
        name = token_label(candidate.piece)
        label = Text.assemble((f"▶{name}", BOLD) if chosen else f" {name}")
        label.truncate(self._label_width, overflow="ellipsis", pad=True)
        if candidate.cut_by:
            after = self._canvas.muted(f" ✗ {one_line(candidate.cut_by)}")
        else:
            sampler = candidate.probability or 0
            blocks = bar(sampler / self._reach, self._cells).rstrip()
            after = Text.assemble((blocks, palette.accent), f" {percent(sampler)}")
        axis = ("│", palette.muted)
        return Text.assemble(before, axis, label, axis, after)


def before_and_after(step: Step, canvas: Canvas) -> list[Text]:
    """The model's probabilities grow to the left, and the sampler's to the right."""
    rows = max(FEWEST_ROWS, canvas.height - AXIS_ROWS)
    is_spaced = rows >= SPACED_FROM
    shown = visible_candidates(step, rows // 2 if is_spaced else rows)
    chart = _BackToBack(shown, canvas)
    lines = chart.axes()
    for candidate in shown:
        if is_spaced:
            lines.append(chart.gap())
        lines.append(chart.row(candidate, chosen=candidate.id == step.id))
    return lines


def _arrow(change: float) -> str:
    if abs(change) <= 0.0005:
        return ""
    return "↑" if change > 0 else "↓"


def _stage_cells(candidate: Candidate, step: Step, palette: Palette) -> list[Text]:
    """One column of the table: its token, the model's probability, and that after each stage."""
    before = math.exp(candidate.logprob)
    cells = [Text.assemble((token_label(candidate.piece), BOLD)), Text(percent(before))]
    is_cut = False
    for stage, after in zip(step.stages, candidate.trail, strict=False):
        if not after and candidate.cut_by == stage.name:
            is_cut = True
            cells.append(Text.assemble(("✗ cut", palette.accent)))
        elif after or not is_cut:
            cells.append(Text(_arrow(after - before) + percent(after)))
        else:
            cells.append(Text())
        before = after
    return cells


def stage_table(step: Step, width: int, vocabulary: int, palette: Palette) -> list[Text]:
    """A row for each stage and a column for each leading candidate. Needs a detailed step."""
    room = width - 23  # after the stage's name and the count of tokens left
    cell_width = 8 if room < 60 else 11
    shown = visible_candidates(step, max(1, room // cell_width))
    columns = [_stage_cells(candidate, step, palette) for candidate in shown]

    def row(number: int, name: str, kept: str) -> Text:
        line = Text.assemble(
            (f"{one_line(name):<15.15}", "" if number else palette.muted),
            (f"{kept:>8}", palette.muted),
        )
        for column in columns:
            cell = column[number]
            cell.truncate(cell_width - 1, overflow="ellipsis")
            cell.align("right", cell_width)
            line.append_text(cell)
        return line

    lines = [row(0, "stage", "left"), row(1, "model", f"{vocabulary:,}")]
    for number, stage in enumerate(step.stages, 2):
        lines.append(row(number, stage.label, f"{stage.kept:,}"))
        if stage.rescued:
            lines += wrapped(
                f"{stage.name} would have left nothing, so the best was kept", width, palette.accent
            )
    return lines


def sampler_effect(step: Step, vocabulary: int, canvas: Canvas) -> list[Text]:
    """Needs a detailed step."""
    verb = "The draw lands on" if step.draw else "The best is"
    below = [
        Text(),
        *stage_table(step, canvas.width, vocabulary, canvas.palette),
        Text(),
        Text.assemble(f"{verb} ", (quoted_token(step.chosen.piece), BOLD)),
        *draw_bar(step, canvas.width, canvas.palette),
    ]
    return before_and_after(step, canvas.without(below)) + below
