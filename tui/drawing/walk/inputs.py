"""The first stops: the whole model, and how a text becomes numbers."""

import math
from functools import partial

from rich.text import Text

from glasschat.engine.inspection.results import mixer_name
from glasschat.engine.inspection.walk_results import Encoding
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.heat import Scale, scale_for, signed_tick
from glasschat.tui.drawing.heat_map import HeatMap, heat_map_lines, numbered
from glasschat.tui.drawing.text import plural
from glasschat.tui.drawing.walk.diagram import block_diagram
from glasschat.tui.drawing.walk.journey import Journey, Lesson, Place
from glasschat.tui.drawing.walk.token_boxes import token_boxes
from glasschat.tui.drawing.walk.vectors import with_vectors
from glasschat.weights.layers import Attention

MAP_MARGIN = 10  # columns beside a map, for its rows' names
MAP_MARGIN_ROWS = 3
HANDS = "→↗↑↖←↙↓↘"


def overview(journey: Journey) -> Lesson:
    spec = journey.spec
    words = (
        "A language model does one thing: it reads a text and guesses what comes next. This is "
        f"the whole of it, with {spec.parameters:,} numbers that it learned in training. "
        f"We follow {journey.word} from left to right."
    )
    meanings = {
        "tokens": "the text, cut into words and parts of words",
        "embedding": "each token becomes a list of numbers",
        mixer_name(journey.mixer): "each token gathers from the tokens before it",
        "experts" if spec.layers[journey.layer].experts else "feed-forward": (
            "each token is worked on by itself"
        ),
        "norm": "brings a list of numbers to a standard size",
        "+": "a block's result is added to what went into it",
        "logits": "a score for every token that could come next",
    }

    def picture(canvas: Canvas) -> list[Text]:
        lines = block_diagram(journey, None, canvas, detailed=True)
        key = [canvas.titled(f"{name:>12} ", meaning) for name, meaning in meanings.items()]
        room = canvas.without(lines).height
        if room >= 2 * len(key):
            return lines + [line for entry in key for line in (Text(), entry)]
        return [*lines, Text(), *key] if room > len(key) else lines

    return Lesson(words, picture)


def tokens(journey: Journey) -> Lesson:
    words = (
        "A model reads tokens, not letters: a common word is one token, and a rare word several "
        f"(· marks a space). Each has a number, its id, in a list of {journey.spec.vocab_size:,}. "
        f"That of {journey.word} is {journey.tokens[journey.position].id}."
    )
    return Lesson(words, partial(token_boxes, journey.read))


def embedding(journey: Journey) -> Lesson:
    spec = journey.spec
    scaled = ""
    if spec.embedding_scale != 1:
        scaled = f" This model then multiplies it by {spec.embedding_scale:.3g}."
    words = (
        f"The id picks one row of a learned table: a list of {spec.width:,} numbers. Such a list "
        "is called a vector. Below, each number is a column, up if positive and down if negative. "
        f"Similar tokens tend to get similar vectors.{scaled}"
    )
    return with_vectors(words, journey, {"embedding": f"the embedding of {journey.word}"})


def _fast_to_slow(pairs: int, count: int) -> list[int]:
    """Mostly fast ones, since the slow hardly move in a few positions."""
    if count >= pairs:
        return list(range(pairs))
    return [n + round((pairs - count) * (n / (count - 1)) ** 6) for n in range(count)]


def _encoding_map(journey: Journey, encoding: Encoding, canvas: Canvas) -> list[Text]:
    rotary = encoding.kind == "rotary"
    own = encoding.positions.index(journey.position)
    columns = max(1, (canvas.width - MAP_MARGIN) // (3 if rotary else 2))
    shown = slice(max(0, own + 1 - columns), max(own + 1, columns))
    positions = encoding.positions[shown]
    count = max(2, canvas.height - MAP_MARGIN_ROWS)
    names = _fast_to_slow(len(encoding.rows), count) if rotary else list(encoding.rows)[:count]
    rows = [encoding.rows[name][shown] for name in names]

    def readout(row: int, column: int) -> str:
        value = rows[row][column]
        if rotary:
            fact = f"pair {names[row]} is turned by {round(math.degrees(value)) % 360}°"
        else:
            fact = f"{value:.2f} is added to number {names[row]}"
        return f"For {journey.word}, at position {positions[column]:,}, {fact}."

    def hand(row: int, column: int) -> str:
        return HANDS[round(rows[row][column] / math.tau * len(HANDS)) % len(HANDS)]

    values = [[math.cos(value) if rotary else value for value in row] for row in rows]
    added = scale_for((value for row in values for value in row), "added", is_signed=True)
    heat = HeatMap(
        values,
        numbered("pair" if rotary else "number", names),
        numbered("position", positions),
        Scale(1, "points right", True, signed_tick) if rotary else added,
        readout,
        lambda row, column: {},
        (0, positions.index(journey.position)),
        word=hand if rotary else None,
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
    how = (
        "This model has a learned vector for each position, and adds it to the embedding. Each "
        "column below is one position's: those of its numbers that vary most."
    )
    if encoding.kind == "rotary":
        how = (
            f"So attention treats {plural(len(encoding.rows), 'pair')} of numbers as clock hands, "
            "and turns them further at each position: some fast, some slowly. How far two "
            "tokens' hands differ tells how far apart they stand."
        )
    words = f"“Dog bites man” is not “man bites dog”, but embeddings say nothing of order. {how}"
    place: Place = "mixer" if encoding.kind == "rotary" else "embedding"
    return Lesson(words, partial(_encoding_map, journey, encoding), place=place)
