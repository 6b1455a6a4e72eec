"""Many samples of one prompt: the distinct answers, and the tree of where they part."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from glasschat.engine.generation.tally import Answer, Stretch, fork_tree
from glasschat.engine.steps import Step
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.charts import bar
from glasschat.tui.drawing.layout import wrapped
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.drawing.tokens import flowing_label
from glasschat.tui.text import one_line, percent, safe, token_label

BAR_WIDTH = 10
DEEPEST_INDENT = 40


class SampleRow(NamedTuple):
    line: Text
    sample: int  # one that goes this way


def _share(count: int, total: int, canvas: Canvas) -> Text:
    digits = len(str(total))
    return Text.assemble(
        f"{count:>{digits}} {count / total:>4.0%} ",
        (bar(count / total, BAR_WIDTH), canvas.palette.on_band(canvas.palette.accent_colour)),
        " ",
    )


def answer_line(answer: Answer, total: int, canvas: Canvas) -> Text:
    line = _share(len(answer.samples), total, canvas)
    line.append(one_line(answer.text, canvas.width) or "∅")
    line.truncate(canvas.width, overflow="ellipsis")
    return line


def _in_full(answer: Answer, total: int, canvas: Canvas) -> list[Text]:
    share = _share(len(answer.samples), total, canvas)
    text = wrapped(safe(answer.text) or "∅", canvas.width - share.cell_len)
    return [(Text(" " * share.cell_len) if n else share) + line for n, line in enumerate(text)]


def _stretch_text(stretch: Stretch, steps: Sequence[Step], canvas: Canvas) -> Text:
    """The token at the fork stands out, with the model's probability for it."""
    if stretch.start == stretch.stop:
        return canvas.muted("(no more)" if stretch.depth else "(they part at once)")
    first, *rest = steps[stretch.start : min(stretch.stop, stretch.start + canvas.width)]
    after = "".join(flowing_label(step.chosen.piece) for step in rest)
    if not stretch.depth:
        return Text(flowing_label(first.chosen.piece) + after)
    odds = canvas.muted(f"{percent(math.exp(first.logprob))} ")
    return odds.append(token_label(first.chosen.piece), BOLD).append(after)


def fork_rows(samples: Sequence[Sequence[Step]], canvas: Canvas) -> list[SampleRow]:
    rows = []
    rails: list[str] = []
    for stretch in fork_tree([[step.id for step in steps] for steps in samples]):
        del rails[max(0, stretch.depth - 1) :]
        guide = "".join(rails)[-DEEPEST_INDENT:]
        if stretch.depth:
            guide += "└ " if stretch.is_last else "├ "
            rails.append("  " if stretch.is_last else "│ ")
        sample = stretch.samples[0]
        line = _share(len(stretch.samples), len(samples), canvas)
        line.append(guide, canvas.palette.muted)
        line.append_text(_stretch_text(stretch, samples[sample], canvas))
        line.truncate(canvas.width, overflow="ellipsis")
        rows.append(SampleRow(line, sample))
    return rows


def answers_title(answers: Sequence[Answer], total: int, canvas: Canvas) -> Text:
    detail = f"{len(answers):,} distinct in {total:,} samples, with their shares"
    return canvas.titled("Answers", detail)


def forks_title(canvas: Canvas) -> Text:
    return canvas.titled("Forks", "samples on each way, and the model's probability at its fork")


def samples_lines(
    answers: Sequence[Answer], samples: Sequence[Sequence[Step]], canvas: Canvas
) -> list[Text]:
    return [
        answers_title(answers, len(samples), canvas),
        *(line for answer in answers for line in _in_full(answer, len(samples), canvas)),
        Text(),
        forks_title(canvas),
        *(row.line for row in fork_rows(samples, canvas)),
    ]
