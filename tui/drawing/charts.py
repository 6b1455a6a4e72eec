"""Bars, curves and plots made of characters."""

import math
from collections.abc import Mapping, Sequence

from rich.cells import cell_len
from rich.text import Text

from glasschat.tui.drawing.palette import Palette

EIGHTHS = " ▏▎▍▌▋▊▉"
HEIGHTS = " ▁▂▃▄▅▆▇█"


def bar(share: float, width: int) -> str:
    whole, part = divmod(round(min(share, 1) * width * 8) if share > 0 else 0, 8)
    return ("█" * whole + EIGHTHS[part].strip()).ljust(width)


def sparkline(shares: Sequence[float], width: int) -> str:
    """Where several values fall on one cell, it shows the largest. An unknown one is blank."""
    cells = min(width, len(shares))

    def height(cell: int) -> int:
        stretch = shares[cell * len(shares) // cells : (cell + 1) * len(shares) // cells]
        known = [share for share in stretch if not math.isnan(share)]
        return 1 + round(min(max(known), 1) * 7) if known else 0

    return "".join(HEIGHTS[height(cell)] for cell in range(cells))


def ruler(start: int, end: int, marks: Mapping[int, str]) -> str:
    """A horizontal axis between two columns, with marks at some of them."""
    return " " * start + "".join(marks.get(column, "─") for column in range(start, end + 1))


def tick_labels(ticks: Mapping[int, str]) -> str:
    """Each label centred on its column. One that would touch an earlier one is left out."""
    cells: dict[int, str] = {}
    for column, label in ticks.items():
        start = max(0, column - (len(label) - 1) // 2)
        if not any(cell in cells for cell in range(start - 1, start + len(label) + 1)):
            cells.update(enumerate(label, start))
    return "".join(cells.get(column, " ") for column in range(max(cells, default=0) + 1))


def _nearest_free_row(grid: Sequence[Sequence[str]], row: int, columns: slice) -> int:
    free = [n for n, cells in enumerate(grid) if set(cells[columns]) <= {" "}]
    return min(free, key=lambda n: abs(n - row), default=row)


def plot(
    marks: Sequence[tuple[float, float, str]],
    width: int,
    height: int,
    palette: Palette,
    y_format: str,
    x_format: str = "",
) -> list[Text]:
    """Marks at (x, y), stretched to fill the box. With `x_format`, two rows of axis follow."""
    xs, ys, labels = zip(*marks, strict=True)
    origin = 7
    last_column = max(1, width - origin - 2 - max(map(cell_len, labels)))
    grid = [[" "] * max(1, width) for _ in range(height)]
    for x, y, label in marks:
        column = round((x - min(xs)) / (max(xs) - min(xs) or 1) * last_column)
        row = round((max(ys) - y) / (max(ys) - min(ys) or 1) * (height - 1))
        size = cell_len(label)
        if size > 1:  # a word steps aside, so as not to be drawn over
            row = _nearest_free_row(grid, row, slice(max(0, column - 1), column + size + 1))
        grid[row][column : column + size] = [label, *[""] * (size - 1)]
    y_labels = {0: format(max(ys), y_format), height - 1: format(min(ys), y_format)}
    lines = [
        Text.assemble(
            (f"{y_labels.get(row, ''):>{origin - 1}} │", palette.muted),
            ("".join(cells).rstrip(), palette.accent),
        )
        for row, cells in enumerate(grid)
    ]
    if x_format:
        ticks = {
            origin + 1: format(min(xs), x_format),
            origin + 1 + last_column: format(max(xs), x_format),
        }
        axis = ruler(origin, width - 1, {origin: "└"} | dict.fromkeys(ticks, "┬"))
        lines += [Text.assemble((line, palette.muted)) for line in (axis, tick_labels(ticks))]
    return lines
