"""Two branches beside each other, from where they part."""

import math
from functools import partial

from rich.text import Text

from glasschat.engine.prefixes import common_prefix
from glasschat.engine.steps import Step
from glasschat.tui.conversations.tree import Node
from glasschat.tui.drawing.layout import side_by_side, wrapped
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.drawing.tokens import COLOURINGS, TokenFlow, legend, step_label
from glasschat.tui.screens.dialogs import Reader
from glasschat.tui.session.state import State
from glasschat.tui.text import one_line, plural, safe, speaker

LONGEST_SHOWN = 4000  # characters of a typed message


def mixes_models(model: str) -> bool:
    """Release 0.1.0 let a second model write on in a reply, and summed over both."""
    return ", then " in model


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
