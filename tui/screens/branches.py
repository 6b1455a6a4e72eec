"""The whole tree of a conversation, and two branches side by side."""

import math
from collections.abc import Iterator
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import OptionList, Static

from glasschat.tui.conversations.tree import Node
from glasschat.tui.drawing.charts import side_by_side, wrapped
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.drawing.text import ROLE_NAMES, one_line, plural, safe
from glasschat.tui.drawing.tokens import COLOURINGS, TokenFlow, legend, step_label
from glasschat.tui.screens.dialogs import Page, Reader, option_list
from glasschat.tui.session.stepper import Stepper

DEEPEST_INDENT = 24


def shared_length(a: "str | list[int]", b: "str | list[int]") -> int:
    return next(
        (n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )


def outline(root: Node) -> Iterator[tuple[Node, str]]:
    """Each message with its guide lines. Only a fork indents."""
    waiting = [(root, "", "")]
    while waiting:
        node, guide, indent = waiting.pop()
        if node.parent:
            yield node, guide
        for child in reversed(node.children):
            if len(node.children) == 1:
                waiting.append((child, indent, indent))
            else:
                fork, rail = ("└ ", "  ") if child is node.children[-1] else ("├ ", "│ ")
                waiting.append((child, indent + fork, (indent + rail)[-DEEPEST_INDENT:]))


def parting_lines(
    pair: tuple[Node, Node], stepper: Stepper, width: int, palette: Palette
) -> list[Text]:
    paths = [node.lineage() for node in pair]
    depth = min(
        sum(a is b for a, b in zip(*paths, strict=False)), *(len(path) - 1 for path in paths)
    )
    first, second = (path[depth] for path in paths)
    shared = shared_length(first.ids, second.ids) if first.vocabulary == second.vocabulary else 0
    column, sides = max(4, (width - 3) // 2), []
    for path in paths:
        lines: list[Text] = []
        for number, node in enumerate(path[depth:]):
            steps = stepper.steps_of(node)[0 if number else shared :] if node.ids else []
            logprob = sum(step.logprob for step in steps if not math.isnan(step.logprob))
            facts = f"  {plural(len(steps), 'token')}, log p {logprob:.2f}" if node.ids else ""
            lines.append(Text.assemble((ROLE_NAMES[node.role], BOLD), (facts, palette.muted)))
            styles = [palette.surprise[COLOURINGS[0].level(step)] for step in steps]
            flow = TokenFlow(column, map(step_label, steps))
            lines += [
                *(
                    flow.lines(styles.__getitem__)
                    if node.ids
                    else wrapped(safe(node.text[:4000]), column)
                ),
                Text(),
            ]
        sides.append(lines)
    before = "".join(step.text for step in stepper.steps_of(first)[:shared])
    opening = (
        f"They share {plural(shared, 'token')}: …{one_line(before[-120:])}"
        if shared
        else "They part at once."
    )
    key = legend("model probability", COLOURINGS[0].legend, palette.surprise, palette)
    return [
        *wrapped(opening, width, palette.muted),
        key,
        Text(),
        *side_by_side(sides[0], sides[1], column),
    ]


class BranchesScreen(Page[Node]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("d", "compare", "beside the current one")]

    def __init__(self, root: Node, stepper: Stepper) -> None:
        super().__init__("Branches")
        self._outline, self._stepper, self._list = list(outline(root)), stepper, option_list()

    def content(self) -> ComposeResult:
        yield Static("    log p tokens  ● is shown now; enter goes to a branch", classes="hint")
        yield self._list

    def on_mount(self) -> None:
        current, palette = set(self._stepper.node.lineage()), self.palette
        rows = []
        for node, guide in self._outline:
            others = (
                shared_length(node.text, other.text)
                for other in node.siblings[:20]
                if other is not node
            )
            start = max(0, max(others, default=0) - 10)  # show where it parts from its siblings
            numbers = f"{node.logprob:8.2f}{len(node.ids):>7,}" if node.ids else ""
            rows.append(
                Text.assemble(
                    ("●" if node in current else " ", palette.accent),
                    (f"{numbers:>15}  {guide}", palette.muted),
                    (f"{ROLE_NAMES[node.role]} ", BOLD),
                    "…" * bool(start) + one_line(node.text[start : start + 160]),
                )
            )
        self._list.set_options(rows)
        self._list.highlighted = [node for node, _ in self._outline].index(self._stepper.node)

    @on(OptionList.OptionSelected)
    def _go(self, event: OptionList.OptionSelected) -> None:
        self.finish(self._outline[event.option_index][0])

    def action_compare(self) -> None:
        pair = self._stepper.node, self._outline[self._list.highlighted or 0][0]
        if pair[0] in pair[1].lineage() or pair[1] in pair[0].lineage():
            self.say("Move to a message on another branch first.")
        else:
            self.app.push_screen(
                Reader("Side by side", lambda *look: parting_lines(pair, self._stepper, *look))
            )
