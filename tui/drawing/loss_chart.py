"""The two loss curves of a training run: a line of Braille dots, and a mark for each checkup."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from rich.text import Text

from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.charts import ruler, tick_labels
from glasschat.tui.drawing.graphs import Y_LABEL_WIDTH

type Point = tuple[float, float]  # a step and its loss

TRAINING_MARK = "⠒⠒"
HELD_OUT_MARK = "o"
BRAILLE = 0x2800
DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))  # by row, then by column
ROWS_A_LABEL = 3


def _line(points: Sequence[Point]) -> Iterator[tuple[int, float]]:
    """Dots that join the points, of which those in one column count as their mean."""
    columns = defaultdict(list)
    for x, y in points:
        columns[round(x)].append(y)
    corners = [(x, fmean(ys)) for x, ys in columns.items()]
    yield from corners
    for (x, y), (next_x, next_y) in pairwise(corners):
        count = max(next_x - x, math.ceil(abs(next_y - y)))
        for n in range(1, count):
            yield round(x + (next_x - x) * n / count), y + (next_y - y) * n / count


def _loss_range(points: Sequence[Point]) -> tuple[float, float]:
    """Widened to halves, so that the axis seldom moves."""
    losses = [loss for _, loss in points] or [0]
    low = math.floor(2 * min(losses)) / 2
    return low, max(math.ceil(2 * max(losses)) / 2, low + 0.5)


def loss_chart(
    training: Sequence[Point], held_out: Sequence[Point], last_step: int, canvas: Canvas
) -> list[Text]:
    palette = canvas.palette
    rows = max(2, canvas.height - 2)
    columns = max(2, canvas.width - Y_LABEL_WIDTH - 2)
    low, high = _loss_range([*training, *held_out])

    def in_dots(point: Point) -> Point:
        """The top and bottom of the range lie in the middle of their rows, beside their labels."""
        step, loss = point
        depth = (high - loss) / (high - low)
        return step / last_step * (2 * columns - 1), 1.5 + depth * 4 * (rows - 1)

    cells = [[0] * columns for _ in range(rows)]
    for x, y in _line(list(map(in_dots, training))):
        cells[round(y) // 4][x // 2] |= DOTS[round(y) % 4][x % 2]
    glyphs = [[chr(BRAILLE + dots) if dots else " " for dots in row] for row in cells]
    for across, down in map(in_dots, held_out):
        glyphs[round(down) // 4][round(across) // 2] = HELD_OUT_MARK

    lines = []
    for row, characters in enumerate(glyphs):
        labelled = row == rows - 1 or (row % ROWS_A_LABEL == 0 and row < rows - 2) or row == 0
        loss = high - (high - low) * row / (rows - 1)
        axis = f"{loss:>{Y_LABEL_WIDTH}.1f} ┤" if labelled else f"{'':>{Y_LABEL_WIDTH}} │"
        curve = Text.assemble(("".join(characters).rstrip(), palette.accent))
        curve.highlight_words([HELD_OUT_MARK], palette.negative)
        lines.append(canvas.muted(axis) + curve)
    return [*lines, *_step_axis(last_step, columns, canvas)]


def _step_axis(last_step: int, columns: int, canvas: Canvas) -> list[Text]:
    origin = Y_LABEL_WIDTH + 1
    steps = (0, last_step, last_step // 2)
    ticks = {origin + 1 + round(step / last_step * (columns - 1)): f"{step:,}" for step in steps}
    line = ruler(origin, origin + columns, {origin: "└"} | dict.fromkeys(ticks, "┬"))
    # The last label would be cut in half at the edge.
    inside = {min(at, origin + columns - len(label) // 2): label for at, label in ticks.items()}
    numbers = "step".rjust(Y_LABEL_WIDTH) + tick_labels(inside)[Y_LABEL_WIDTH:]
    return [canvas.muted(line), canvas.muted(numbers)]
