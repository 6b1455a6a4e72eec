"""A table at any width: in columns that wrap, or else with each row's cells stacked."""

from collections.abc import Sequence
from itertools import zip_longest

from rich.segment import Segment
from rich.style import Style

from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.drawing.prose import PLAIN, styled
from glasschat.tui.drawing.wrapping import Row, deepest_indent, widest, wrap
from glasschat.tui.markup.cells import Table, split_cells
from glasschat.tui.markup.lines import Kind, Line
from glasschat.tui.markup.marks import marks_within

GAP = 2
LONGEST_WORD = 24  # cells; a column is never so narrow that it breaks a shorter word or number
LONGEST_LABEL = 40  # characters; a longer heading is given in full for the first row only


def _text(cell: Row) -> str:
    return "".join(segment.text for segment in cell)


def _column_widths(rows: Sequence[list[Row]], width: int) -> list[int] | None:
    """None where the longest words do not fit side by side."""
    room = width - GAP * (len(rows[0]) - 1)
    if room < len(rows[0]):
        return None
    wanted = []
    widths = []
    for column in zip_longest(*rows, fillvalue=Row()):
        texts = [_text(cell) for cell in column]
        longest_word = max(widest(word) for text in texts for word in text.split(" "))
        wanted.append(max(1, *map(widest, texts)))
        widths.append(max(1, min(longest_word, LONGEST_WORD)))
    if sum(widths) > room:
        return None
    for _ in range(min(room, sum(wanted)) - sum(widths)):
        cramped = (n for n in range(len(widths)) if widths[n] < wanted[n])
        widths[min(cramped, key=widths.__getitem__)] += 1
    return widths


def _aligned(part: Row, width: int, alignment: str) -> Row:
    spare = width - Segment.get_line_length(part)
    before = 0
    if alignment.endswith(":"):
        before = spare // 2 if alignment.startswith(":") else spare
    return [Segment(" " * before), *part, Segment(" " * (spare - before))]


def _side_by_side(cells: list[Row], widths: list[int], alignments: list[str]) -> list[Row]:
    wrapped = [wrap(cell, width) for cell, width in zip(cells, widths, strict=False)]
    rows = []
    for parts in zip_longest(*wrapped, fillvalue=Row()):
        row = Row()
        for part, width, alignment in zip(parts, widths, alignments, strict=False):
            row += [*_aligned(part, width, alignment), Segment(" " * GAP)]
        rows.append(row[:-1])
    return rows


def _grid(
    records: Sequence[list[Row]], widths: list[int], table: Table, palette: Palette
) -> list[Row]:
    header, *body = (_side_by_side(cells, widths, table.alignments) for cells in records)
    rule = Segment((" " * GAP).join("─" * width for width in widths), palette.muted)
    rows = [*header, [rule]]
    wraps = any(len(record) > 1 for record in body)
    for number, record in enumerate(body):
        if wraps and number:
            rows.append([])
        rows += record
    return rows


def _stacked(
    records: Sequence[list[Row]], labels: list[Row], width: int, palette: Palette
) -> list[Row]:
    """`labels` repeat the header for the rows after the first, without its marks."""
    header, *body = records
    hang = [Segment(" " * min(GAP, deepest_indent(width)))]
    rows: list[Row] = []
    for number, cells in enumerate(body or [[]]):
        if number:
            rows.append([Segment("─" * width, palette.muted)])
        pairs = zip(labels, cells, strict=False) if number else zip_longest(header, cells)
        for label, cell in pairs:
            if number and len(_text(label)) > LONGEST_LABEL:
                label = [Segment(_text(label)[:LONGEST_LABEL] + "…", BOLD)]
            colon = [Segment(": ", palette.muted)] if label else []
            rows += wrap([*label, *colon, *(cell or ())], width, hang)
    return rows


def _styled_cells(line: Line, columns: int, palette: Palette, base: Style) -> list[Row]:
    cells = []
    stop = 0
    for cell in split_cells(line.text, columns):
        start = line.text.index(cell, stop)
        stop = start + len(cell)
        cells.append(styled(cell, palette, base, marks_within(line.marks, start, stop)))
    return cells


def table_rows(table: Table, lines: Sequence[Line], width: int, palette: Palette) -> list[Row]:
    """The later parts of a long table have no head among their lines."""
    labels = [styled(cell, palette, BOLD) for cell in table.header]
    records = [labels]
    for line in lines:
        if line.kind is Kind.TABLE_ROW:
            records.append(_styled_cells(line, len(labels), palette, PLAIN))
        elif line.marks:
            records[0] = _styled_cells(line, len(labels), palette, BOLD)
    if widths := _column_widths(records, width):
        return _grid(records, widths, table, palette)
    return _stacked(records, labels, width, palette)
