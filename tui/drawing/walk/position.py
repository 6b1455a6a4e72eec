"""How the model is told where a token stands: by turning, by adding, or not at all."""

import math
from functools import partial

from rich.style import Style
from rich.text import Text

from glasschat.engine.inspection.walk_results import Encoding
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.charts import tick_labels
from glasschat.tui.drawing.heat import Scale, heat_style, scale_for
from glasschat.tui.drawing.heat_map import HeatMap, heat_map_lines, numbered
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.drawing.walk.journey import Journey, Lesson
from glasschat.tui.drawing.walk.vectors import with_vectors
from glasschat.tui.text import plural
from glasschat.weights.layers import Attention

MARGIN = 11  # columns beside a picture, for its rows' names
HANDS = "→↗↑↖←↙↓↘"
HAND_WIDTH = 3
COSINE = Scale(1, "cosine", is_signed=True)
NEED = "“Dog bites man” is not “man bites dog”, but embeddings say nothing of order."


def _columns(journey: Journey, encoding: Encoding, width: int, canvas: Canvas) -> slice:
    """The first positions that fit, or else those up to the token's."""
    count = max(1, (canvas.width - MARGIN) // width)
    stop = max(count, encoding.positions.index(journey.position) + 1)
    return slice(stop - count, stop)


def _fast_to_slow(pairs: int, count: int) -> list[int]:
    """Mostly fast ones, since the slow hardly move in a few positions."""
    if count >= pairs:
        return list(range(pairs))
    return [n + round((pairs - count) * (n / (count - 1)) ** 6) for n in range(count)]


def _clocks(journey: Journey, encoding: Encoding, canvas: Canvas) -> list[Text]:
    palette = canvas.palette
    shown = _columns(journey, encoding, HAND_WIDTH, canvas)
    positions = encoding.positions[shown]
    own = positions.index(journey.position)
    # The token's own comes first, so that a neighbour's number gives way to it.
    ticks = {MARGIN + HAND_WIDTH * n + 1: str(positions[n]) for n in (own, *range(len(positions)))}
    heading = canvas.muted("position" + tick_labels(ticks)[len("position") :])
    heading.truncate(canvas.width)
    degrees = round(math.degrees(encoding.rows[0][shown][own])) % 360
    marked = f"Brackets mark {journey.word}, whose pair 0 is turned by {degrees}°."
    colours = " Blue points right." if palette.colour else ""
    key = canvas.prose(Text.assemble((marked, BOLD), canvas.muted(colours)))
    lines = [heading]
    for pair in _fast_to_slow(len(encoding.rows), max(2, canvas.height - 1 - len(key))):
        line = canvas.muted(f"pair {pair:>3}".ljust(MARGIN))
        for column, angle in enumerate(encoding.rows[pair][shown]):
            hand = HANDS[round(angle / math.tau * len(HANDS)) % len(HANDS)]
            style = heat_style(math.cos(angle), COSINE, palette) if palette.colour else Style()
            line.append(f"[{hand}]" if column == own else f" {hand} ", style)
        lines.append(line)
    return lines + key


def _table(journey: Journey, encoding: Encoding, canvas: Canvas) -> list[Text]:
    shown = _columns(journey, encoding, 2, canvas)
    positions = encoding.positions[shown]
    numbers = list(encoding.rows)[: max(2, canvas.height - 3)]
    rows = [encoding.rows[number][shown] for number in numbers]

    def readout(row: int, column: int) -> str:
        added = f"{rows[row][column]:.2f} is added to number {numbers[row]}"
        return f"For {journey.word}, at position {positions[column]:,}, {added}."

    heat = HeatMap(
        rows,
        numbered("number", numbers),
        numbered("position", positions),
        scale_for((value for row in rows for value in row), "added", is_signed=True),
        readout,
        lambda row, column: {},
        (0, positions.index(journey.position)),
    )
    return heat_map_lines(heat, canvas)


def position(journey: Journey) -> Lesson:
    encoding = journey.walk.encoding
    if encoding is None:
        words = "This layer needs no positions: it takes the tokens one after another."
        if isinstance(journey.mixer, Attention):
            words = (
                "This layer is told no positions at all. It knows of order only from the other "
                "layers, and because no token can see those after it."
            )
        return with_vectors(words, journey, {"entering": f"into layer {journey.layer}"})
    if encoding.kind == "learned":
        words = (
            f"{NEED} This model has a learned vector for each position, and adds it to the "
            "embedding. Each column below is one, cut down to the numbers that vary most."
        )
        return Lesson(words, partial(_table, journey, encoding))
    words = (
        f"{NEED} So attention treats {plural(len(encoding.rows), 'pair')} of numbers as clock "
        "hands, and turns them further at each position: some fast, some slowly. How far two "
        "tokens' hands differ tells how far apart they stand."
    )
    return Lesson(words, partial(_clocks, journey, encoding), place="mixer")
