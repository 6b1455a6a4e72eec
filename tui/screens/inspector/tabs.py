"""The inspector's tabs.

Textual's `Tabs` has one row, which at 80 columns hides the last views and the keys to them.
"""

from collections.abc import Sequence

from rich.style import Style
from rich.text import Text

from glasschat.tui.drawing.canvas import Canvas, selects
from glasschat.tui.screens.inspector.views import View


def _tab(view: View, number: int, label: str, current: int, canvas: Canvas) -> Text:
    tab = Text(label)
    if number == current:
        tab.stylize(canvas.palette.heading)
    else:
        tab.stylize(canvas.palette.muted, 0, len(view.key))
    tab.stylize(selects(view=number))
    return tab


def tab_lines(views: Sequence[View], current: int, canvas: Canvas) -> list[Text]:
    """Two rows: the tabs over a rule or, where that is too wide, the tabs alone."""
    palette = canvas.palette
    labels = [f"{view.key} {view.name}" for view in views]
    needed = len(" ".join(labels))
    if needed > 2 * canvas.width - max(map(len, labels)):
        labels = [label if n == current else views[n].key for n, label in enumerate(labels)]
        needed = 0
    tabs = [_tab(view, n, labels[n], current, canvas) for n, view in enumerate(views)]
    if needed > canvas.width:
        tabs[current].stylize(palette.active)
        halves = tabs[: len(tabs) // 2], tabs[len(tabs) // 2 :]
        spaced = [Text("  ").join(half) for half in halves]
        fits = all(row.cell_len <= canvas.width for row in spaced)
        return spaced if fits else [Text(" ").join(half) for half in halves]
    spare = canvas.width - sum(map(len, labels))
    gap = max(1, min(4, spare // (len(labels) - 1)))
    start = sum(len(label) + gap for label in labels[:current])
    faint = palette.muted + Style(dim=True)
    rule = Text.assemble(("─" * start, faint), ("━" * len(labels[current]), palette.heading))
    rule.append("─" * (canvas.width - len(rule)), faint)
    return [Text(" " * gap).join(tabs), rule]
