"""The rows above every view: the tabs, the token in its text, and the layer and head."""

from rich.cells import cell_len
from rich.text import Text

from glasschat.tui.drawing.canvas import Canvas, selects
from glasschat.tui.drawing.layout import spread
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.drawing.tokens import flowing_label
from glasschat.tui.screens.inspector.state import InspectorState, cycled
from glasschat.tui.screens.inspector.tabs import tab_lines
from glasschat.tui.screens.inspector.views import WORDS, views_of
from glasschat.tui.text import one_line, progress_label, quoted_token
from glasschat.weights.common.progress import Progress

LONGEST_LEAD_IN = 60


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
    if progress:
        right = Text.assemble((progress_label(progress), canvas.palette.accent))
    elif "layer" in view.actions:
        with_mean = view.shows_mean
        layers = view.layer_count(state.spec)
        right = _stepper("layer", view.layer(state), layers, canvas, with_mean=with_mean)
        if "head" in view.actions and state.spec.heads:
            head = _stepper("head", state.head, state.spec.heads, canvas, with_mean=with_mean)
            right = Text.assemble(right, " ", head)
    if view is WORDS and state.words:
        left = Text.assemble((one_line(state.words), canvas.palette.heading))
    elif view.caption:
        left = canvas.muted(view.caption)
    else:
        left = _token_in_context(state, canvas.sized(width=canvas.width - right.cell_len - 2))
    return [*tab_lines(views, state.view, canvas), spread(left, right, canvas.width)]
