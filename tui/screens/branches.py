"""The whole tree of a conversation."""

import math
from collections.abc import Iterator
from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import OptionList, Static

from glasschat.engine.prefixes import common_prefix
from glasschat.tui.conversations.tree import Node
from glasschat.tui.drawing.key_hints import KeyHint
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.screens.dialogs import MOVE, option_list
from glasschat.tui.screens.page import Page
from glasschat.tui.screens.side_by_side import LONGEST_SHOWN, SideBySide, mixes_models
from glasschat.tui.session.state import State
from glasschat.tui.text import one_line, safe, speaker

DEEPEST_INDENT = 24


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
