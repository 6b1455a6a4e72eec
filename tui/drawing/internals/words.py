"""Words as vectors: their neighbours, a map of several, and one in two sentences."""

from collections.abc import Sequence

from rich.text import Text

from glasschat.engine.inspection.results import Neighbours, Word, WordDrift, WordMap
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.charts import plot
from glasschat.tui.drawing.graphs import Bar, bar_chart
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.text import one_line, percent, quoted_token, token_label
from glasschat.weights.spec import Kind

ONE_WAY = (
    "Words after “{}” cannot change it: a decoder's mask lets each token see only those before "
    "it. In an encoder such as BERT, they can."
)
BOTH_WAYS = "Words after “{}” change it too: in an encoder, each token sees the whole sentence."


def word_notes(words: Sequence[Word], how: str = "averaged") -> list[str]:
    """A footnote for each word that is several tokens."""
    return [
        f"* {one_line(word.text)} is {len(word.pieces)} tokens, {how}: "
        + " ".join(map(quoted_token, word.pieces))
        for word in words
        if len(word.pieces) > 1
    ]


def _footnotes(notes: Sequence[str], canvas: Canvas) -> list[Text]:
    return [line for note in notes for line in canvas.note(note)]


def neighbour_lines(found: Neighbours, canvas: Canvas) -> list[Text]:
    bars = [
        Bar(neighbour.similarity, f"{neighbour.similarity:.3f}", token_label(neighbour.piece))
        for neighbour in found.nearest
    ]
    title = Text.assemble(("Nearest tokens", BOLD), (", by cosine", canvas.palette.muted))
    notes = _footnotes(word_notes(found.words), canvas)
    return [title, *bar_chart(bars, canvas.without([title, *notes])), *notes]


def word_map_lines(found: WordMap, canvas: Canvas) -> list[Text]:
    marks = []
    for word, (x, y) in zip(found.words, found.points, strict=True):
        footnote = "*" if len(word.pieces) > 1 else ""
        marks.append((x, y, f"•{one_line(word.text, 20)}{footnote}"))
    shown = percent(found.explained)
    caption = f"These two directions, each stretched to fit, show {shown} of how they differ."
    notes = _footnotes([caption, *word_notes(found.words)], canvas)
    height = max(4, canvas.height - len(notes) - 2)
    return [*plot(marks, canvas.width, height, canvas.palette, ".2f", ".2f"), *notes]


def drift_lines(found: WordDrift, canvas: Canvas, *, kind: Kind) -> list[Text]:
    names = ["embedding", *(f"layer {n}" for n in range(len(found.similarities) - 1))]
    bars = [
        Bar(similarity, f"{similarity:.3f}", "", name)
        for name, similarity in zip(names, found.similarities, strict=True)
    ]
    word = one_line(found.word.text)
    title = canvas.prose(f"The cosine between “{word}” in one sentence and in the other", BOLD)
    reach = ONE_WAY if kind == "decoder" else BOTH_WAYS
    several = word_notes([found.word], "and the last stands for it")
    notes = _footnotes([reach.format(word), *several], canvas)
    return [*title, *bar_chart(bars, canvas.without([*title, *notes])), *notes]
