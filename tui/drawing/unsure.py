"""The panel at rest: a reply's least certain words, and what the model weighed instead."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text

from glasschat.engine.steps import Candidate, Step
from glasschat.tui.conversations.unsure import ReplyText, UnsureWord
from glasschat.tui.drawing.charts import bar
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.text import one_line, percent, token_label

type PanelRow = tuple[Text, int | None]  # and the token that a click on it goes to

PERCENT_WIDTH = 7
FEWEST_ALTERNATIVES = 2
MOST_ALTERNATIVES = 5
WORDS_WANTED = 7  # a word gets more rows only while so many words still fit
FEWEST_ROWS_FOR_CHARTS = 12
LONGEST_LABEL = 16  # cells
LIST_BAR = 13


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
    if not any(map(str.isalnum, piece.decode(errors="ignore"))):  # a lone sign is easily missed
        return f"“{token_label(piece)}”"
    if not step.chosen.piece.startswith(b" "):
        return token_label(piece)
    if piece.startswith(b" "):
        return token_label(piece[1:])
    return "…" + token_label(piece) if piece[:1].isalnum() else token_label(piece)


def _doubt(reply: ReplyText, word: UnsureWord, step: Step, width: int, palette: Palette) -> _Doubt:
    alternatives = [
        (_alternative_label(candidate, step), math.exp(candidate.logprob))
        for candidate in step.top
        if candidate.id != step.id
    ]
    before = reply.text[max(0, word.start - 2 * width) : word.start]
    lead_in = " ↵ ".join(" ".join(line.split()) for line in before.split("\n") if line.strip())
    label = _word_label(reply, word, step, palette)
    return _Doubt(word, label, one_line(lead_in), alternatives)


def _fitted(text: Text, width: int) -> Text:
    text = text.copy()
    text.truncate(max(1, width), overflow="ellipsis")
    return text


class _Columns(NamedTuple):
    """The widths of a label and of the bar that it stands against."""

    label: int
    bar: int

    def heading(self, whose: str, palette: Palette, after: str = "") -> PanelRow:
        text = f"{'word':>{self.label}} {whose:>{self.bar + PERCENT_WIDTH}}{after}"
        return Text.assemble((text, palette.muted)), None

    def gauge(self, label: Text, probability: float, palette: Palette, *, chosen: bool) -> Text:
        label = _fitted(label, self.label)
        colour = palette.unsure_colour if chosen else palette.accent_colour
        return Text.assemble(
            " " * (self.label - label.cell_len),
            label,
            " ",
            (bar(probability, self.bar), palette.on_band(colour)),
            (percent(probability).rjust(PERCENT_WIDTH), BOLD if chosen else palette.muted),
        )


def _label_width(sizes: Iterable[int], width: int) -> int:
    return max(1, min(max(len("word"), *sizes), LONGEST_LABEL, width * 2 // 5))


def _last_words(text: str, width: int) -> str:
    if cell_len(text) <= width:
        return text
    while text and cell_len(text) >= width:
        text = text[1:]
    _, space, whole_words = text.partition(" ")
    return "…" + (whole_words if space else text)


def _charts(
    doubts: list[_Doubt], whose: str, width: int, rows: int, palette: Palette
) -> list[PanelRow]:
    """A small bar chart for each word, under the words that led to it."""
    rows_each = rows // min(len(doubts), WORDS_WANTED)
    has_lead_in = rows_each >= FEWEST_ALTERNATIVES + 3
    other_rows = 3 if has_lead_in else 2  # with the word's own, and a blank one
    count = min(MOST_ALTERNATIVES, max(FEWEST_ALTERNATIVES, rows_each - other_rows))
    doubts = doubts[: rows // (count + other_rows)]
    sizes = [doubt.label.cell_len for doubt in doubts]
    sizes += [cell_len(name) for doubt in doubts for name, _ in doubt.alternatives[:count]]
    label_width = _label_width(sizes, width)
    columns = _Columns(label_width, max(1, width - label_width - 1 - PERCENT_WIDTH))

    lines = [columns.heading(whose, palette)]
    for number, (word, label, lead_in, alternatives) in enumerate(doubts):
        chart = []
        if has_lead_in and lead_in:
            style = palette.muted + Style(italic=True)
            chart.append(Text.assemble((_last_words(lead_in, width), style)))
        chart.append(columns.gauge(label, word.probability, palette, chosen=True))
        for name, probability in alternatives[:count]:
            chart.append(columns.gauge(Text(name), probability, palette, chosen=False))
        if number:
            lines.append((Text(), None))
        lines += [(line, word.index) for line in chart]
    return lines


def _listing(
    doubts: list[_Doubt], whose: str, width: int, rows: int, palette: Palette
) -> list[PanelRow]:
    """A line for each word, with as many of its alternatives as fit."""
    doubts = doubts[: max(1, rows - 1)]
    label_width = _label_width((doubt.label.cell_len for doubt in doubts), width)
    columns = _Columns(label_width, LIST_BAR)
    lines = [columns.heading(whose, palette, "   it also weighed")]
    for word, label, _, alternatives in doubts:
        line = columns.gauge(label, word.probability, palette, chosen=True)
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
    served = steps[words[0].index].entropy is None
    whose = "server's probability" if served else "model's probability"
    lines = layout(doubts, whose, width, rows, palette)
    return [(_fitted(line, width), token) for line, token in lines]
