"""The first stops: the whole model, and how a text becomes numbers."""

from functools import partial

from rich.text import Text

from glasschat.engine.inspection.results import mixer_name
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.walk.diagram import block_diagram
from glasschat.tui.drawing.walk.journey import Journey, Lesson
from glasschat.tui.drawing.walk.token_boxes import token_boxes
from glasschat.tui.drawing.walk.vectors import with_vectors


def overview(journey: Journey) -> Lesson:
    spec = journey.spec
    words = (
        f"We follow {journey.word} through a language model, from left to right. It does one "
        "thing: it reads a text and guesses what comes next. This is the whole of it, with "
        f"{spec.parameters:,} numbers that it learned in training."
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
        "A model reads tokens, not letters: a token is a word, or only a part of one "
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
