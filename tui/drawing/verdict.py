"""What an encoder says of a text: the candidates for each mask, or the odds of each label."""

import math
from collections.abc import Sequence

from rich.text import Text

from glasschat.engine.encoders.results import Blank, Label, Verdict
from glasschat.engine.steps import Token, piece_text
from glasschat.tui.drawing.canvas import PROSE_WIDTH, Canvas
from glasschat.tui.drawing.graphs import Bar, bar_chart, percent_tick
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.text import one_line, percent, token_label

NEIGHBOURS = 5  # tokens on each side of a mask, to tell it from the others
FEWEST_BARS = 3
AROUND_BARS = 4  # rows: a blank one, the title and the scale


def _chart(title: Text, odds: Sequence[tuple[str, float]], canvas: Canvas) -> list[Text]:
    title.truncate(canvas.width, overflow="ellipsis")
    if canvas.height:
        odds = odds[: max(FEWEST_BARS, canvas.height - AROUND_BARS)]
    bars = [Bar(probability, percent(probability), label) for label, probability in odds]
    return [title, *bar_chart(bars, canvas.without([title, Text()]), percent_tick, reach=1)]


def _blank_lines(blank: Blank, tokens: Sequence[Token], canvas: Canvas) -> list[Text]:
    at = blank.position
    mask = tokens[at]

    def spelled(start: int, stop: int) -> str:
        # A mask takes the place of a word's space too.
        pieces = (b" " + t.piece if t == mask else t.piece for t in tokens[start:stop])
        return one_line(piece_text(b"".join(pieces)))

    start = max(1, at - NEIGHBOURS)
    stop = min(len(tokens) - 1, at + 1 + NEIGHBOURS)
    title = Text.assemble(
        "…" if start > 1 else "",
        spelled(start, at).lstrip(),
        " " if at > 1 else "",
        (spelled(at, at + 1).lstrip(), canvas.palette.active),
        spelled(at + 1, stop),
        "…" if stop < len(tokens) - 1 else "",
    )
    odds = [(token_label(candidate.piece), math.exp(candidate.logprob)) for candidate in blank.top]
    return _chart(title, odds, canvas)


def _label_lines(labels: Sequence[Label], canvas: Canvas) -> list[Text]:
    odds = [(one_line(label), probability) for label, probability in labels]
    return _chart(Text.assemble(("Labels", BOLD)), odds, canvas)


def verdict_lines(verdict: Verdict, canvas: Canvas) -> list[Text]:
    count = max(1, len(verdict.blanks))
    share = canvas.sized(width=min(canvas.width, PROSE_WIDTH + 32))
    if canvas.height:
        share = share.sized(height=canvas.height // count)
    lines = [*_label_lines(verdict.labels, share), Text()] if verdict.labels else []
    for blank in verdict.blanks:
        lines += [*_blank_lines(blank, verdict.tokens, share), Text()]
    return lines[:-1]
