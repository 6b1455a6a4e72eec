"""The panel at rest: a reply's least certain words, and what the model weighed instead."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from glasschat.engine.steps import Candidate, Step
from glasschat.tui.conversations.unsure import ReplyText, UnsureWord
from glasschat.tui.drawing.charts import bar, spread
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.drawing.text import one_line, percent, token_label

PanelRow = tuple[Text, int | None]  # and the token that a click on it goes to

PERCENT_WIDTH = 7
FEWEST_ALTERNATIVES = 2
MOST_ALTERNATIVES = 5
WORDS_WANTED = 7  # a word gets more rows only while so many words still fit
FEWEST_ROWS_FOR_CHARTS = 12
LIST_BAR = 10  # cells
INDENT = "  "


class _Doubt(NamedTuple):
    """One unsure word, ready to be laid out."""

    word: UnsureWord
    label: Text
    lead_in: str  # the words before it
    alternatives: list[tuple[str, float]]


def _word_label(reply: ReplyText, word: UnsureWord, step: Step, palette: Palette) -> Text:
    """Where the token is only part of the word, it stands in brackets."""
    start, stop = reply.span(word.index)
    before = reply.text[word.start : start]
    token = reply.text[max(start, word.start) : min(stop, word.stop)]
    after = reply.text[stop : word.stop]
    style = palette.unsure + BOLD
    piece = step.chosen.piece
    if piece.decode(errors="ignore").encode() != piece:  # part of a character
        whole = one_line(before + token + after)
        return Text.assemble(whole, "[", (token_label(piece.strip(b" ")), style), "]")
    if not before and not after:
        return Text.assemble((one_line(token), style))
    if len(before) > 6:  # or the token might be cut off
        before = "…" + before[-3:]
    return Text.assemble(one_line(before), "[", (one_line(token), style), "]", one_line(after))


def _alternative_label(candidate: Candidate, step: Step) -> str:
    """Between words a space goes without saying, and a token that lacks one is the exception."""
    piece = candidate.piece
    if not step.chosen.piece.startswith(b" "):
        return token_label(piece)
    if piece.startswith(b" ") and piece.strip():
        return token_label(piece[1:])
    return "…" + token_label(piece) if piece[:1].isalnum() else token_label(piece)


def _doubt(reply: ReplyText, word: UnsureWord, step: Step, width: int, palette: Palette) -> _Doubt:
    alternatives = [
        (_alternative_label(candidate, step), math.exp(candidate.logprob))
        for candidate in step.top
        if candidate.id != step.id
    ]
    lead_in = reply.text[max(0, word.start - 2 * width) : word.start]
    label = _word_label(reply, word, step, palette)
    return _Doubt(word, label, one_line(" ".join(lead_in.split())), alternatives)


def _fitted(text: Text, width: int) -> Text:
    text = text.copy()
    text.truncate(max(1, width), overflow="ellipsis", pad=True)
    return text


def _gauge(label: Text, probability: float, size: int, palette: Palette, *, chosen: bool) -> Text:
    colour = palette.unsure_colour if chosen else palette.accent_colour
    return Text.assemble(
        label,
        " ",
        (bar(probability, size), palette.on_band(colour)),
        (percent(probability).rjust(PERCENT_WIDTH), BOLD if chosen else palette.muted),
    )


def _last_words(text: str, width: int) -> str:
    if cell_len(text) <= width:
        return text
    while text and cell_len(text) >= width:
        text = text[1:]
    _, space, whole_words = text.partition(" ")
    return "…" + (whole_words if space else text)


def _charts(doubts: list[_Doubt], width: int, rows: int, palette: Palette) -> list[PanelRow]:
    """A small bar chart for each word, under the words that led to it."""
    rows_each = rows // min(len(doubts), WORDS_WANTED)
    has_lead_in = rows_each >= FEWEST_ALTERNATIVES + 3
    other_rows = 3 if has_lead_in else 2  # with the word's own, and a blank one
    count = min(MOST_ALTERNATIVES, max(FEWEST_ALTERNATIVES, rows_each - other_rows))
    doubts = doubts[: rows // (count + other_rows)]
    sizes = [doubt.label.cell_len for doubt in doubts]
    sizes += [cell_len(INDENT + name) for doubt in doubts for name, _ in doubt.alternatives[:count]]
    room = width - PERCENT_WIDTH - 1
    column = min(max(sizes), room * 3 // 5)
    size = max(1, room - column)

    heading = spread(Text("word"), Text("model's probability"), width)
    lines: list[PanelRow] = [(Text.assemble((heading.plain, palette.muted)), None)]
    for number, (word, label, lead_in, alternatives) in enumerate(doubts):
        chart = []
        if has_lead_in and lead_in:
            chart.append(Text.assemble((_last_words(lead_in, width), palette.muted)))
        chart.append(_gauge(_fitted(label, column), word.probability, size, palette, chosen=True))
        for name, probability in alternatives[:count]:
            label = _fitted(Text(INDENT + name), column)
            chart.append(_gauge(label, probability, size, palette, chosen=False))
        if number:
            lines.append((Text(), None))
        lines += [(line, word.index) for line in chart]
    return lines


def _listing(doubts: list[_Doubt], width: int, rows: int, palette: Palette) -> list[PanelRow]:
    """A line for each word, with as many of its alternatives as fit."""
    doubts = doubts[: max(1, rows - 1)]
    column = min(max(len("word"), *(doubt.label.cell_len for doubt in doubts)), width // 3)
    size = max(1, min(LIST_BAR, width // 6))
    whose = "model's odds".rjust(size + PERCENT_WIDTH)
    heading = f"{'word':<{column}} {whose}   it also weighed"
    lines: list[PanelRow] = [(Text.assemble((heading, palette.muted)), None)]
    for word, label, _, alternatives in doubts:
        line = _gauge(_fitted(label, column), word.probability, size, palette, chosen=True)
        for name, probability in alternatives[:MOST_ALTERNATIVES]:
            entry = Text.assemble("   ", name, " ", (percent(probability), palette.muted))
            if line.cell_len + entry.cell_len > width:
                break
            line.append_text(entry)
        lines.append((line, word.index))
    return lines[-rows:]


def unsure_rows(
    steps: Sequence[Step], words: Sequence[UnsureWord], width: int, rows: int, palette: Palette
) -> list[PanelRow]:
    if not words or rows < 1:
        return []
    reply = ReplyText(steps)
    doubts = [_doubt(reply, word, steps[word.index], width, palette) for word in words[:rows]]
    layout = _charts if rows >= FEWEST_ROWS_FOR_CHARTS else _listing
    return [(_fitted(line, width), token) for line, token in layout(doubts, width, rows, palette)]
