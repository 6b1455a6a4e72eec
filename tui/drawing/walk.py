"""One token's way through the model, stop by stop.

Every figure and claim comes from the pass itself.
"""

import heapq
import math

from rich.style import Style
from rich.text import Text

from glasschat.engine.inspection.results import Glimpse
from glasschat.engine.steps import Step
from glasschat.tui.drawing.candidates import all_candidates, draw_bar, stage_summary
from glasschat.tui.drawing.canvas import PROSE_WIDTH, Canvas, selects
from glasschat.tui.drawing.charts import side_by_side
from glasschat.tui.drawing.graphs import (
    Y_LABEL_WIDTH,
    Bar,
    bar_chart,
    dot_chart,
    percent_tick,
    signed_columns,
)
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.drawing.text import percent, token_label
from glasschat.tui.drawing.walk_text import STOPS, Journey, explanation

ROUTE_WIDTH = 28
NUMBER_WIDTH = 8
FEWEST_LISTED = 8
TALLEST_VECTOR = 21

VECTORS = {
    "embedding": {"embedding": "embedding"},
    "position": {
        "position": "position",
        "input": "into layer 0",
        "queries": "query",
        "rotated_queries": "query, turned",
    },
    "norm": {"normed": "normed"},
    "query, key and value": {"queries": "query", "keys": "key", "values": "value"},
    "weighted sum": {"mixed": "this head's sum", "attention": "attention's result"},
    "residual": {"attention": "attention's result", "attended": "stream"},
    "feed-forward": {"neurons": "widened", "mlp": "narrowed", "residual": "stream"},
    "further layers": {"final": "stream"},
}
RECURRENT_LABELS = {"mixed": "what the layer gathered", "attention": "its result"}


def _vector_lines(label: str, vector: Glimpse, canvas: Canvas) -> list[Text]:
    facts = f"  shape [{vector.length:,}], root mean square {vector.rms:.3f}"
    chart_height = min(canvas.height - 3, TALLEST_VECTOR)
    charted = chart_height >= 3
    indent = Y_LABEL_WIDTH + 2 if charted else 0
    available = canvas.width - indent - 2
    values = vector.values[: max(1, available // NUMBER_WIDTH)]
    pitch = max(NUMBER_WIDTH, available // len(values))
    numbers = "".join(f" {value:{pitch - 1}.3f}" for value in values)
    lines = [Text.assemble((label, BOLD), (facts, canvas.palette.muted))]
    if charted:
        lines += signed_columns(values, pitch, canvas.sized(height=chart_height))
    return [*lines, Text(f"{'':{indent}}{numbers} …")]


def _vectors(journey: Journey, stop: str, canvas: Canvas) -> list[Text]:
    vectors = journey.walk.vectors
    labels = {name: label for name, label in VECTORS[stop].items() if name in vectors}
    if stop == "position" and "rotated_queries" not in vectors:
        labels.pop("queries", None)  # it is there only to be compared with the turned one
    if not journey.walk.scores and stop in ("weighted sum", "residual"):
        labels = {name: RECURRENT_LABELS.get(name, label) for name, label in labels.items()}
    share = canvas.sized(height=(canvas.height + 1) // max(1, len(labels)))
    lines = []
    for name, label in labels.items():
        lines += [*_vector_lines(label, vectors[name], share), Text()]
    return lines[:-1]


def _shape(length: int, shown: str, canvas: Canvas) -> Text:
    return canvas.muted(f"shape [{length:,}], {shown}")


def _nearby(journey: Journey, rows: int) -> range:
    stop = min(len(journey.tokens), journey.position + 4)
    return range(max(0, stop - max(FEWEST_LISTED, rows)), stop)


def _token_style(journey: Journey, position: int) -> Style:
    target = selects(position=position)
    return target + BOLD if position == journey.position else target


def _position_label(journey: Journey, position: int) -> str:
    pointer = "▶" if position == journey.position else " "
    return f"{pointer}{position:>5}"


def _tokens(journey: Journey, stop: str, canvas: Canvas) -> list[Text]:
    lines = [
        _shape(len(journey.tokens), "those nearby", canvas),
        canvas.muted("position       id  token" if stop == "id" else "position  token"),
    ]
    for position in _nearby(journey, canvas.height - len(lines)):
        token = journey.tokens[position]
        line = Text.assemble(
            (f"{_position_label(journey, position):>8}", canvas.palette.muted),
            f"{token.id:>9}" if stop == "id" else "",
            "  " + token_label(token.piece),
        )
        if position == journey.position:
            line.stylize(canvas.palette.heading)
        line.stylize(selects(position=position))
        lines.append(line)
    return lines


def _attention(journey: Journey, stop: str, canvas: Canvas) -> list[Text]:
    scores = journey.walk.scores
    chart = canvas.sized(height=canvas.height - 1)
    rows = max(FEWEST_LISTED, chart.height - 2)

    def token_bar(position: int, value: float, printed: str) -> Bar:
        label = token_label(journey.tokens[position].piece)
        margin = _position_label(journey, position)
        return Bar(value, printed, label, margin, _token_style(journey, position))

    def score_bar(position: int) -> Bar:
        score = scores[position] if position < len(scores) else -math.inf
        return token_bar(position, score, f"{score:.2f}" if score > -math.inf else "−∞")

    if stop == "causal mask":
        bars = [score_bar(position) for position in _nearby(journey, rows)]
        return [_shape(len(journey.tokens), "those nearby", canvas), *dot_chart(bars, chart)]
    strongest = sorted(heapq.nlargest(rows, range(len(scores)), key=scores.__getitem__))
    heading = _shape(len(scores), "the largest", canvas)
    if stop == "scaled scores":
        return [heading, *dot_chart([score_bar(position) for position in strongest], chart)]
    weights = journey.walk.weights
    bars = [token_bar(n, weights[n], percent(weights[n])) for n in strongest]
    return [heading, *bar_chart(bars, chart, percent_tick)]


def _predictions(journey: Journey, stop: str, canvas: Canvas) -> list[Text]:
    walk = journey.walk
    heading = _shape(journey.spec.vocab_size, "the largest", canvas)
    chart = canvas.without([heading])
    labels = [token_label(candidate.piece) for candidate in walk.top]
    if stop == "logits":
        logits = zip(walk.logits, labels, strict=True)
        bars = [Bar(logit, f"{logit:.2f}", label) for logit, label in logits]
        return [heading, *dot_chart(bars, chart)]
    odds = [math.exp(candidate.logprob) for candidate in walk.top]
    bars = [Bar(p, percent(p), label) for p, label in zip(odds, labels, strict=True)]
    return [heading, *bar_chart(bars, chart, percent_tick)]


def _draw(step: Step, canvas: Canvas) -> list[Text]:
    lines = stage_summary(step, canvas.width, canvas.palette)
    if step.draw:
        lines.append(canvas.muted("0" + "1".rjust(canvas.width - 1)))
        lines += draw_bar(step, canvas.width, canvas.palette)
    bars = []
    for candidate in all_candidates(step):
        if odds := candidate.probability:
            pointer = "▶" if candidate.id == step.id else ""
            bars.append(Bar(odds, percent(odds), token_label(candidate.piece), pointer))
    bars.sort(key=lambda each: each.value, reverse=True)  # as they lie between 0 and 1
    lines.append(canvas.muted("the sampler's probabilities"))
    return lines + bar_chart(bars, canvas.without(lines), percent_tick)


def _figure(journey: Journey, stop: str, canvas: Canvas) -> list[Text]:
    step = journey.following
    if stop in VECTORS:
        return _vectors(journey, stop, canvas)
    if stop in ("text", "id"):
        return _tokens(journey, stop, canvas)
    if stop in ("scaled scores", "causal mask", "softmax"):
        return _attention(journey, stop, canvas) if journey.walk.scores else []
    if stop == "draw" and step and step.stages:
        return _draw(step, canvas)
    return _predictions(journey, stop, canvas)


def _route(current: int, canvas: Canvas, *, named: bool) -> list[Text]:
    """A mark for each stop, which a click goes to."""
    marks = []
    for number, stop in enumerate(STOPS):
        if number == current:
            mark = Text.assemble(("◉", canvas.palette.heading))
        elif number < current:
            mark = Text.assemble(("●", canvas.palette.accent))
        else:
            mark = canvas.muted("○")
        mark.append(" ")
        if named:
            style = canvas.palette.heading if number == current else canvas.palette.muted
            mark.append(f"{number + 1:>2} {stop}", style)
        mark.stylize(selects(stop=number))
        marks.append(mark)
    return marks


def _stop_page(journey: Journey, number: int, route: Text, canvas: Canvas) -> list[Text]:
    stop = STOPS[number]
    title = Text.assemble(
        route,
        (f"{number + 1} of {len(STOPS)}: ", canvas.palette.muted),
        (stop, canvas.palette.heading),
    )
    lines = [title, Text(), *canvas.prose(explanation(journey, stop)), Text()]
    return lines + _figure(journey, stop, canvas.without(lines))


def stop_lines(journey: Journey, number: int, canvas: Canvas) -> list[Text]:
    if canvas.width < ROUTE_WIDTH + PROSE_WIDTH:
        dots = _route(number, canvas, named=False) if canvas.width >= 64 else []
        return _stop_page(journey, number, Text.assemble(*dots), canvas)
    route = _route(number, canvas, named=True)
    if canvas.height >= 2 * len(STOPS):
        route = [line for mark in route for line in (mark, canvas.muted("│"))][:-1]
    page = _stop_page(journey, number, Text(), canvas.sized(width=canvas.width - ROUTE_WIDTH - 3))
    return side_by_side(route, page, ROUTE_WIDTH)
