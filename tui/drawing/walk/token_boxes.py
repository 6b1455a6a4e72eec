"""Tokens as rows of boxes, each with its position and its id."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text

from glasschat.engine.steps import Token
from glasschat.tui.drawing.canvas import Canvas, selects
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.drawing.walk.frames import HEAVY, THIN
from glasschat.tui.text import token_label

LINE_NAMES = "position", "", "token", "", "id"
MARGIN = 9
ROOMY_WIDTH = 100  # from here on, a box has space around its token


class _Boxes:
    def __init__(self, tokens: Sequence[Token], canvas: Canvas) -> None:
        self._tokens = tokens
        self._canvas = canvas
        self._padding = 4 if canvas.width >= ROOMY_WIDTH else 0

    def _width(self, position: int) -> int:
        token = self._tokens[position]
        texts = token_label(token.piece), str(token.id), str(position)
        widest = max(1, self._canvas.width - MARGIN - 2)
        return min(widest, max(map(cell_len, texts)) + self._padding)

    def packed(self, positions: Iterable[int], most_rows: int) -> list[list[int]]:
        rows: list[list[int]] = []
        room = 0
        for position in positions:
            needed = self._width(position) + 2
            if needed > room:
                if len(rows) == most_rows:
                    break
                rows.append([])
                room = self._canvas.width - MARGIN
            rows[-1].append(position)
            room -= needed
        return rows

    def row(self, positions: Iterable[int]) -> list[Text]:
        canvas = self._canvas
        palette = canvas.palette
        lines = [canvas.muted(f"{name:>{MARGIN - 1}} ") for name in LINE_NAMES]
        for position in positions:
            token = self._tokens[position]
            width = self._width(position)
            is_last = position == len(self._tokens) - 1
            frame, style = (HEAVY, palette.heading) if is_last else (THIN, palette.muted)
            label = Text(token_label(token.piece), style if is_last else BOLD)
            label.align("center", width)
            cells = (
                canvas.muted(str(position).center(width + 2)),
                Text(frame.top(width), style),
                Text.assemble((frame.side, style), label, (frame.side, style)),
                Text(frame.bottom(width), style),
                Text(str(token.id).center(width + 2)),
            )
            for line, cell in zip(lines, cells, strict=True):
                cell.stylize(Style() if is_last else selects(position=position))
                line.append_text(cell)
        return lines


def token_boxes(tokens: Sequence[Token], canvas: Canvas) -> list[Text]:
    """As many as fit, up to the last, which is marked."""
    boxes = _Boxes(tokens, canvas)
    most_rows = max(1, (canvas.height + 1) // (len(LINE_NAMES) + 1))
    positions = range(len(tokens))
    rows = boxes.packed(positions, most_rows)
    if rows[-1][-1] < positions[-1]:
        rows = [row[::-1] for row in reversed(boxes.packed(reversed(positions), most_rows))]
    return [line for row in rows for line in (*boxes.row(row), Text())][:-1]
