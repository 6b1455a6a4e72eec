"""The first half of attention: from a token's vector to a score for each token that it sees."""

import math
from functools import partial

from rich.cells import set_cell_size
from rich.style import Style
from rich.text import Text

from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.drawing.walk.journey import Journey, Lesson
from glasschat.tui.drawing.walk.vectors import vector_lines, whole, with_vectors
from glasschat.tui.text import plural
from glasschat.weights.layers import DeltaNet, ShortConvolution

QUERY_MARGIN = 12
NARROWEST_SCORE = 8
WIDEST_SCORE = 14
FEWEST_TALL_ROWS = 9
STRUCK = Style(strike=True)


def _recurrence(journey: Journey, mixer: DeltaNet | ShortConvolution) -> Lesson:
    if isinstance(mixer, ShortConvolution):
        words = (
            "This layer is a short convolution, with no query, key or value. Each number is "
            f"blended with its own in the {plural(mixer.kernel_size - 1, 'token')} before."
        )
    else:
        words = (
            f"This layer is a gated DeltaNet. Each of its {plural(mixer.value_heads, 'head')} "
            f"keeps a summary of the text so far, in {mixer.key_head_width} × "
            f"{mixer.value_head_width} numbers. A token fades it, corrects it with its own key "
            "and value, and asks it its query."
        )
    return with_vectors(words, journey, {"mixed": "what the layer gathered"})


def projections(journey: Journey) -> Lesson:
    mixer = journey.mixer
    if isinstance(mixer, DeltaNet | ShortConvolution):
        return _recurrence(journey, mixer)
    words = (
        "Attention lets a token gather from the others. Learned tables of multipliers turn each "
        f"token's vector into three short ones. {mixer.heads} heads do so side by side, and this "
        f"is head {journey.head}."
    )
    if mixer.cache_of is not None:
        words += f" Its keys and values are those of layer {mixer.cache_of}."
    elif mixer.kv_heads < mixer.heads:
        words += f" Every {mixer.heads // mixer.kv_heads} heads share their keys and values."
    if mixer.values_from_keys:
        words += " One table makes both."
    if mixer.query_key_norm:
        words += " Queries and keys are normed."
    titles = {
        "queries": f"query: what {journey.word} looks for",
        "keys": "key: what it offers",
        "values": "value: what it passes on",
    }
    return with_vectors(words, journey, titles)


def scale_label(scale: float) -> str:
    divisor = 1 / scale
    return (
        f"1/{divisor:.0f}"
        if divisor > 1.5 and abs(divisor - round(divisor)) < 1e-3
        else f"{scale:.3g}"
    )


def _sum_line(journey: Journey, canvas: Canvas) -> list[Text]:
    mixer = journey.attention
    work = journey.arithmetic
    total = math.fsum(work.products)
    steps = f"Their sum, q·k, is {total:.2f}. Times the scale, {scale_label(mixer.scale)}, "
    if mixer.cap:
        steps += f"it is {total * mixer.scale:.2f}. Softly capped at {mixer.cap:g}, "
    line = Text.assemble(steps, (f"the score is {work.score:.2f}.", canvas.palette.heading))
    own = journey.walk.scores[work.source]
    if abs(own - work.score) >= 0.005:
        line.append(f" The engine rounds, and has {own:.2f}.", canvas.palette.muted)
    return canvas.prose(line)


def one_score(journey: Journey) -> Lesson:
    work = journey.arithmetic
    other = "itself" if work.source == journey.position else journey.quoted(work.source)
    turned = " Both have been turned by their positions." if journey.attention.rotary else ""
    words = (
        f"How well does {journey.word} match {other}? Multiply the query and the key, number by "
        f"number, and add up. Columns that point the same way raise the sum.{turned}"
    )
    panels = [
        whole(f"q: the query of {journey.word}", work.query),
        whole(f"k: the key of {journey.quoted(work.source)} at {work.source:,}", work.key),
        whole("q × k, number by number", work.products),
    ]

    def picture(canvas: Canvas) -> list[Text]:
        total = _sum_line(journey, canvas)
        return vector_lines(panels, canvas.without(total)) + total

    return Lesson(words, picture)


def _mask_grid(journey: Journey, canvas: Canvas) -> list[Text]:
    palette = canvas.palette
    pairs = journey.arithmetic.pairs
    room = canvas.width - QUERY_MARGIN
    count = max(1, min(len(pairs.positions), room // NARROWEST_SCORE, canvas.height - 2))
    if FEWEST_TALL_ROWS <= (tall := (canvas.height - 2) // 2) < count:
        count = tall  # a token or two fewer, in rows that fill the height
    positions = pairs.positions[-count:]
    width = max(2, min(WIDEST_SCORE, room // count))
    height = max(1, min(3, (canvas.height - 2) // count))
    seen = Style(bgcolor=palette.wash(palette.positive_colour, 0.3)) if palette.colour else BOLD

    def name(position: int, cells: int) -> Text:
        label = Text(journey.label(position), journey.link(position))
        label.truncate(cells, overflow="ellipsis")
        return label

    def cell(score: float, *, visible: bool, labelled: bool) -> Text:
        number = f"{round(score, 1) + 0.0:.{int(abs(score) < 100)}f}"
        text = Text(number) if visible else Text.assemble("✕", (number, STRUCK))
        text = text if labelled else Text()
        text.align("center", width - 1)
        text.stylize(seen if visible else palette.muted + palette.band)
        return text.append(" ")

    heading = canvas.muted(set_cell_size("query ╲ key", QUERY_MARGIN))
    for position in positions:
        label = name(position, width - 1)
        label.align("center", width - 1)
        heading.append_text(label).append(" ")
    lines = [heading]
    rows = zip(positions, pairs.scores[-count:], pairs.visible[-count:], strict=True)
    for position, scores, visible in rows:
        for row in range(height):
            labelled = row == (height - 1) // 2
            line = name(position, QUERY_MARGIN - 1) if labelled else Text()
            line.align("right", QUERY_MARGIN - 1)
            shown = zip(scores[-count:], visible[-count:], strict=True)
            cells = (cell(score, visible=flag, labelled=labelled) for score, flag in shown)
            lines.append(Text.assemble(line, " ", *cells))
    masked = sum(not flag for row in pairs.visible[-count:] for flag in row[-count:])
    scope = f" among the last {count} tokens" if count <= journey.position else ""
    return [*lines, canvas.muted(f"✕ masked: {masked} of {plural(count**2, 'score')}{scope}")]


def causal_mask(journey: Journey) -> Lesson:
    words = (
        "Every token's query meets every key. But a token must guess what follows it, so it may "
        "not peek: the mask strikes out each score for a later token, which then counts as minus "
        "infinity."
    )
    if window := journey.attention.window:
        words += f" This layer also hides all but the last {plural(window, 'token')}."
    elif journey.position:
        words += f" The last row is that of {journey.word}, which sees them all."
    if not journey.position:
        words += " Only one token has been read here, so there is nothing to strike out yet."
    return Lesson(words, partial(_mask_grid, journey))
