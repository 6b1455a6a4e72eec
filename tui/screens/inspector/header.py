"""The rows above every view: the tabs, the token in its text, and the layer and head."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text

from glasschat.engine.inspection.maps import SWEEPING
from glasschat.tui.drawing.canvas import Canvas, selects
from glasschat.tui.drawing.charts import spread
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.drawing.tokens import flowing_label
from glasschat.tui.screens.inspector.state import InspectorState, cycled
from glasschat.tui.screens.inspector.views import WALK, WORDS, View, views_of
from glasschat.tui.text import one_line, progress_label, quoted_token
from glasschat.weights.common.progress import Progress

LONGEST_LEAD_IN = 60


def _tab(view: View, number: int, label: str, current: int, canvas: Canvas) -> Text:
    tab = Text(label)
    if number == current:
        tab.stylize(canvas.palette.heading)
    else:
        tab.stylize(canvas.palette.muted, 0, len(view.key))
    tab.stylize(selects(view=number))
    return tab


def _tabs(views: Sequence[View], current: int, canvas: Canvas) -> list[Text]:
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


def _lead_in(state: InspectorState, canvas: Canvas) -> Text:
    """The tokens before the chosen one, as many as fit."""
    parts = []
    free = min(canvas.width, LONGEST_LEAD_IN) - 2
    for position in reversed(range(state.position)):
        label = flowing_label(state.tokens[position].piece)
        free -= cell_len(label)
        if free < 0:
            break
        parts.append((label, canvas.palette.muted + selects(position=position)))
    if not parts:
        return Text()
    ellipsis = "…" if len(parts) < state.position else ""
    return Text.assemble((ellipsis, canvas.palette.muted), *reversed(parts), " ")


def _token_in_context(state: InspectorState, canvas: Canvas) -> Text:
    palette = canvas.palette
    place = canvas.muted(f"position {state.position:,}: ")
    token = Text.assemble((quoted_token(state.tokens[state.position].piece), palette.heading))
    if following := state.next_token:
        reachable = min(state.position + 1, len(state.tokens) - 1)
        token.append(" followed by ", palette.muted)
        token.append(quoted_token(following.piece), BOLD + selects(position=reachable))
    spare = canvas.width - place.cell_len - token.cell_len
    return Text.assemble(place, _lead_in(state, canvas.sized(width=spare)), token)


def _stepper(name: str, number: int | None, count: int, canvas: Canvas, *, with_mean: bool) -> Text:
    """`‹layer 3›`, whose arrows can be clicked."""

    def arrow(glyph: str, offset: int) -> Text:
        neighbour = cycled(number, offset, count, with_mean=with_mean)
        return Text.assemble((glyph, canvas.palette.muted + selects(**{name: neighbour})))

    shown = "all" if number is None and with_mean else number or 0
    return Text.assemble(arrow("‹", -1), (f"{name} {shown}", canvas.palette.accent), arrow("›", 1))


def header_lines(state: InspectorState, progress: Progress | None, canvas: Canvas) -> list[Text]:
    views = views_of(state.spec)
    view = views[state.view]
    right = Text()
    if progress and progress.task != SWEEPING:  # a map shows how far it has got
        right = Text.assemble((progress_label(progress), canvas.palette.accent))
    elif "layer" in view.actions:
        with_mean = view is not WALK
        number = state.layer if with_mean else state.walked_layer
        right = _stepper("layer", number, view.layer_count(state.spec), canvas, with_mean=with_mean)
        if "head" in view.actions and state.spec.heads:
            head = _stepper("head", state.head, state.spec.heads, canvas, with_mean=with_mean)
            right = Text.assemble(right, " ", head)
    if view is WORDS and state.words:
        left = Text.assemble((one_line(state.words), canvas.palette.heading))
    elif view.caption:
        left = canvas.muted(view.caption)
    else:
        left = _token_in_context(state, canvas.sized(width=canvas.width - right.cell_len - 2))
    return [*_tabs(views, state.view, canvas), spread(left, right, canvas.width)]
