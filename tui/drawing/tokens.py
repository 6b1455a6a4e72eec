"""Tokens laid out as running text, each with a style of its own."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text

from glasschat.engine.steps import Step
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.wrapping import row_ranges
from glasschat.tui.text import surprise_level, token_label

FORCED_MARK = "»"
WRITING_MARK = "▌"


class Colouring(NamedTuple):
    name: str
    legend: tuple[str, ...]
    level: Callable[[Step], int]
    is_known: Callable[[Step], bool]  # a server computes no entropy, and nothing for typed text

    def style(self, step: Step, palette: Palette) -> Style:
        return palette.surprise[self.level(step)] if self.is_known(step) else palette.muted


COLOURINGS = (
    Colouring(
        "probability",
        ("≥50%", "≥20%", "≥5%", "<5%"),
        lambda step: surprise_level(step.logprob),
        lambda step: not math.isnan(step.logprob),
    ),
    Colouring(
        "entropy",
        ("<1", "<2.5", "<5", "≥5 bits"),
        lambda step: bisect_right((1, 2.5, 5), step.entropy or 0),
        lambda step: step.entropy is not None,
    ),
    Colouring(
        "rank",
        ("1st", "2–3", "4–10", ">10"),
        lambda step: bisect_right((2, 4, 11), step.rank),
        lambda step: step.rank > 0,
    ),
)


def legend(title: str, labels: Sequence[str], scale: Sequence[Style], palette: Palette) -> Text:
    entries = (Text.assemble((label, style)) for label, style in zip(labels, scale, strict=True))
    return Text(" ").join([Text.assemble((title, palette.muted)), *entries])


def flowing_label(piece: bytes) -> str:
    """As `token_label`, but a space before a word is left as it is, for easier reading."""
    label = token_label(piece)
    return " " + label[1:] if piece[:1] == b" " and piece.strip() else label


def step_label(step: Step) -> str:
    label = flowing_label(step.chosen.piece)
    if not step.forced:
        return label
    return f" {FORCED_MARK}{label[1:]}" if label.startswith(" ") else FORCED_MARK + label


class TokenFlow:
    """Lines are drawn on demand, so that a long text costs no more than a screenful."""

    def __init__(self, width: int, labels: Iterable[str] = ()) -> None:
        self.width = max(width, 1)
        self.labels: list[str] = []
        # A token is one part, or several if it is wider than a line.
        self._parts: list[str] = []
        self._owners: list[int] = []
        self._starts = [0]  # each line's first part
        self._column = 0
        self.extend(labels)

    def extend(self, labels: Iterable[str]) -> None:
        for label in labels:
            indents = label.startswith("↵") and not label.endswith("↵")
            if self._column and (indents or self._column + cell_len(label) > self.width):
                self._break_line()
            for number, part in enumerate(self._folded(label)):
                if number:
                    self._break_line()
                self._parts.append(part)
                self._owners.append(len(self.labels))
                self._column += cell_len(part)
            self.labels.append(label)
            if label.endswith("↵"):
                self._break_line()

    def _folded(self, label: str) -> list[str]:
        if cell_len(label) <= self.width:
            return [label]
        return [label[start:stop] for start, stop in row_ranges(label, self.width)]

    def _break_line(self) -> None:
        self._starts.append(len(self._parts))
        self._column = 0

    def __len__(self) -> int:
        return len(self._starts)

    def row_of(self, token: int) -> int:
        return bisect_right(self._starts, bisect_left(self._owners, token)) - 1

    def _stretch(self, row: int) -> slice:
        return slice(self._starts[row], self._starts[row + 1] if row + 1 < len(self) else None)

    def parts(self, row: int) -> Iterable[tuple[str, int]]:
        """Each part in a line, with its token."""
        stretch = self._stretch(row)
        return zip(self._parts[stretch], self._owners[stretch], strict=True)

    def tokens_in(self, row: int) -> list[int]:
        return self._owners[self._stretch(row)]

    def token_at(self, column: int, row: int) -> int | None:
        for part, token in self.parts(row) if 0 <= row < len(self) else ():
            if (column := column - cell_len(part)) < 0:
                return token
        return None

    def line(self, row: int, style: Callable[[int], Style]) -> Text:
        return Text.assemble(*((part, style(token)) for part, token in self.parts(row)))

    def lines(self, style: Callable[[int], Style]) -> list[Text]:
        return [self.line(row, style) for row in range(len(self))]
