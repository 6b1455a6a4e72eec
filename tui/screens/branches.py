"""The whole tree of a conversation, and two branches side by side."""

import math
from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import OptionList, Static

from glasschat.engine.prefixes import common_prefix
from glasschat.engine.steps import Step
from glasschat.tui.conversations.tree import Node
from glasschat.tui.drawing.key_hints import KeyHint
from glasschat.tui.drawing.layout import side_by_side, wrapped
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.drawing.tokens import COLOURINGS, TokenFlow, legend, step_label
from glasschat.tui.screens.dialogs import MOVE, Reader, option_list
from glasschat.tui.screens.page import Page
from glasschat.tui.session.state import State
from glasschat.tui.text import one_line, plural, safe, speaker

DEEPEST_INDENT = 24
LONGEST_SHOWN = 4000  # characters of a typed message


def mixes_models(model: str) -> bool:
    """Release 0.1.0 let a second model write on in a reply, and summed over both."""
    return ", then " in model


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


def _totals(steps: list[Step], model: str) -> str:
    count = plural(len(steps), "token")
    if mixes_models(model):
        return f"{count}, by two models"
    known = [step.logprob for step in steps if not math.isnan(step.logprob)]
    unscored = f" without {len(steps) - len(known):,} unscored" if len(known) < len(steps) else ""
    return f"{count}, log p {sum(known):.2f}{unscored}"


def _message_lines(
    node: Node, skipped: int, state: State, width: int, palette: Palette
) -> list[Text]:
    name = Text.assemble((speaker(node.role, node.name), BOLD))
    if not node.ids:
        lines = [name, *wrapped(safe(node.text[:LONGEST_SHOWN]), width)]
        if (more := len(node.text) - LONGEST_SHOWN) > 0:
            lines += wrapped(f"… {plural(more, 'more character')}", width, palette.muted)
        return lines
    steps = state.steps_of(node)[skipped:]
    model = state.model_of(node)
    styles = [COLOURINGS[0].style(step, palette) for step in steps]
    return [
        *wrapped(name.append(f"  {_totals(steps, model)}", palette.muted), width),
        *wrapped(one_line(model), width, palette.muted),
        *TokenFlow(width, map(step_label, steps)).lines(styles.__getitem__),
    ]


def parting_lines(
    pair: tuple[Node, Node], state: State, width: int, palette: Palette
) -> list[Text]:
    paths = [node.lineage() for node in pair]
    depth = min(
        sum(a is b for a, b in zip(*paths, strict=False)), *(len(path) - 1 for path in paths)
    )
    first, second = (path[depth] for path in paths)
    shared = common_prefix(first.ids, second.ids) if first.vocabulary == second.vocabulary else 0
    column = max(4, (width - 3) // 2)
    sides = []
    for path in paths:
        is_shown = path[-1] is state.node
        mark = "● shown now " if is_shown else ""
        lines = [Text.assemble((mark, palette.accent), ("─" * (column - len(mark)), palette.faint))]
        for number, node in enumerate(path[depth:]):
            lines += _message_lines(node, 0 if number else shared, state, column, palette)
            lines.append(Text())
        sides.append(lines)
    before = "".join(step.text for step in state.steps_of(first)[:shared])
    opening = (
        f"They share {plural(shared, 'token')}: “…{one_line(before[-120:])}”"
        if shared
        else "They part at once."
    )
    key = legend("probability", COLOURINGS[0].legend, palette.surprise, palette)
    return [
        *wrapped(opening, width, palette.muted),
        key,
        *side_by_side(sides[0], sides[1], column),
    ]


class SideBySide(Reader):
    """It follows a branch that is still being written."""

    def __init__(self, pair: tuple[Node, Node], state: State, detail: str = "") -> None:
        super().__init__("Side by side", partial(parting_lines, pair, state), detail)

    def show_progress(self) -> None:
        self.view.redraw()


def _figures(logprob: str, tokens: str, model: str) -> str:
    return f"{logprob:>8}{tokens:>7}{model:>4}"


class BranchesScreen(Page[Node]):
    HINTS = (KeyHint("enter", "go there", "enter"), MOVE)
    BINDINGS: ClassVar[list[BindingType]] = [Binding("d", "compare", "beside the current one")]

    def __init__(self, state: State) -> None:
        super().__init__("Branches", "● marks the one that is shown now")
        self._state = state
        self._outline = list(outline(state.conversation.root))
        self._list = option_list()
        self._preview = Static(markup=False, id="preview")
        models = dict.fromkeys(node.model for node, _ in self._outline if node.ids)
        self._model_numbers = {model: number for number, model in enumerate(models, 1)}

    def _model_key(self) -> str:
        names = (f"m{number}: {one_line(model)}" for model, number in self._model_numbers.items())
        return "\n".join(names)

    def _has_unscored_tokens(self, node: Node) -> bool:
        """Only a server leaves any, so other replies' steps can stay in the store."""
        steps = self._state.steps_of(node) if node.vocabulary.startswith("server") else []
        return any(math.isnan(step.logprob) for step in steps)

    def _numbers(self, node: Node) -> str:
        if not node.ids:
            return ""
        logprob = f"{node.logprob:.2f}"
        if mixes_models(node.model):
            logprob = "mixed"
        elif self._has_unscored_tokens(node):
            logprob = f"≤{logprob}"
        return _figures(logprob, f"{len(node.ids):,}", f"m{self._model_numbers[node.model]}")

    def content(self) -> ComposeResult:
        yield Static(f" {_figures('log p', 'tokens', 'by')}  message", classes="columns")
        yield self._list
        yield self._preview
        yield Static(self._model_key(), markup=False, classes="hint")

    def on_mount(self) -> None:
        current = set(self._state.node.lineage())
        palette = self.palette
        rows = []
        for node, guide in self._outline:
            others = (
                common_prefix(node.text, other.text)
                for other in node.siblings[:20]
                if other is not node
            )
            start = max(0, max(others, default=0) - 10)  # show where it parts from its siblings
            rows.append(
                Text.assemble(
                    ("●" if node in current else " ", palette.accent),
                    (f"{self._numbers(node):>19}  {guide}", palette.muted),
                    (f"{speaker(node.role, node.name)} ", BOLD),
                    "…" if start else "",
                    one_line(node.text[start : start + 160]),
                )
            )
        self._list.set_options(rows)
        self._list.highlighted = [node for node, _ in self._outline].index(self._state.node)

    @on(OptionList.OptionHighlighted)
    def _show_message(self, event: OptionList.OptionHighlighted) -> None:
        node, _ = self._outline[event.option_index]
        self._preview.update(safe(node.text[:LONGEST_SHOWN]))

    @on(OptionList.OptionSelected)
    def _go(self, event: OptionList.OptionSelected) -> None:
        self.finish(self._outline[event.option_index][0])

    def action_compare(self) -> None:
        pair = self._state.node, self._outline[self._list.highlighted or 0][0]
        if pair[0] in pair[1].lineage() or pair[1] in pair[0].lineage():
            self.say("Move to a message on another branch first.")
        else:
            self.app.push_screen(SideBySide(pair, self._state))
