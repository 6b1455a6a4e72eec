"""Why position matters: the first attention layer on a shuffled text, with and without it."""

import math
from collections.abc import Sequence
from functools import partial

from rich.text import Text

from glasschat.engine.inspection.walk_results import Reordering, WordOrder
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.layout import side_by_side
from glasschat.tui.drawing.walk.journey import Journey, Lesson
from glasschat.tui.drawing.walk.vectors import Panel, limit_of, room_for, vector_lines, whole
from glasschat.tui.text import token_label
from glasschat.weights.layers import Attention

ROUNDING = 0.01  # of the vectors' size: a scale that ended below it would magnify mere rounding


def _panels(reordering: Reordering, columns: slice) -> list[Panel]:
    written = reordering.written[columns]
    shuffled = reordering.shuffled[columns]
    change = [after - before for before, after in zip(written, shuffled, strict=True)]
    return [whole("as written", written), whole("shuffled", shuffled), whole("the change", change)]


def _most_changed_head(order: WordOrder, heads: Sequence[slice]) -> int:
    written, shuffled, _ = order.with_positions
    distances = [math.dist(written[columns], shuffled[columns]) for columns in heads]
    return distances.index(max(distances))


def _sentence(name: str, pieces: Sequence[bytes], canvas: Canvas) -> Text:
    *earlier, last = map(token_label, pieces)
    line = canvas.muted(f"{name:<11}")
    text = Text("".join(f"{label} " for label in earlier))
    text.truncate(max(1, canvas.width - line.cell_len - len(last)), overflow="ellipsis")
    return Text.assemble(line, text, (last, canvas.palette.heading))


def _picture(order: WordOrder, mixer: Attention, canvas: Canvas) -> list[Text]:
    size = mixer.head_width
    heads = [slice(start, start + size) for start in range(0, mixer.query_width, size)]
    head = _most_changed_head(order, heads)
    lines = [
        _sentence("as written", order.written, canvas),
        _sentence("shuffled", order.shuffled, canvas),
    ]
    note = canvas.muted(
        f"Drawn: head {head}, which changed most. The percentages are of all heads."
    )
    width = (canvas.width - 3) // 2
    half = canvas.sized(width=width, height=canvas.height - len(lines) - 2)
    sides = {"With": order.with_positions, "Without": order.without_positions}
    panels = {name: _panels(reordering, heads[head]) for name, reordering in sides.items()}
    limit = limit_of([panel for side in panels.values() for panel in side])
    if not room_for(3, half):
        panels = {name: side[-1:] for name, side in panels.items()}
        limit = max(limit * ROUNDING, limit_of(panels["With"]))
    left, right = (
        [
            Text(f"{name} positions: {sides[name].change:.1%} changed", canvas.palette.heading),
            *vector_lines(side, half, limit=limit),
        ]
        for name, side in panels.items()
    )
    return [*lines, *side_by_side(left, right, width), note]


def word_order(journey: Journey, order: WordOrder) -> Lesson:
    if order.written == order.shuffled:
        words = (
            "A sum does not care about order, so attention by itself cannot tell one order of "
            "words from another. To see that, follow a token with two different ones before it."
        )
        return Lesson(words, layer=order.layer)
    spec = journey.spec
    mixer = spec.attention_layers[order.layer]
    words = (
        f"A sum does not care about order. Here is what attention in layer {order.layer} gathers "
        f"for {journey.word}, with the {len(order.written) - 1} tokens before it shuffled. "
    )
    if not (spec.learned_positions or mixer.rotary):
        words += "This layer has no positions to take away, and cannot tell the texts apart."
    elif order.with_positions.change:  # edits may have silenced every head
        words += "Without positions it cannot tell the two texts apart. With them, it can."
    if len(order.written) <= journey.position:
        words += " Earlier tokens are left out."
    if order.layer:
        words += " Recurrent layers before it, which know the order, are skipped."
    return Lesson(words, partial(_picture, order, mixer), order.layer)
