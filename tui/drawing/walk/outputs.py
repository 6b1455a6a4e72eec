"""From the last layer's vector to the next token."""

import math
from functools import partial

from rich.cells import cell_len
from rich.text import Text

from glasschat.engine.inspection.walk_results import Continuation
from glasschat.engine.steps import Step
from glasschat.tui.drawing.candidates import all_candidates, draw_bar, stage_summary
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.graphs import Bar, bar_chart, dot_chart, percent_tick
from glasschat.tui.drawing.walk.journey import Journey, Lesson
from glasschat.tui.text import percent, quoted_token, token_label

ODDS_WIDTH = 10  # with the brackets around a favourite
SHORTEST_LEAD_IN = 12


def logits(journey: Journey) -> Lesson:
    spec = journey.spec
    walk = journey.walk
    scaled = f", times {spec.logit_scale:.3g}" if spec.logit_scale != 1 else ""
    capped = ", and softly capped" if spec.logit_cap else ""
    words = (
        "After a last norm, the vector is matched against a learned row for each of the "
        f"{spec.vocab_size:,} tokens, as a query was against a key{scaled}{capped}. These scores "
        "are the logits, and here are the highest. Only the gaps between them matter."
    )
    pairs = zip(walk.logits, walk.top, strict=True)
    bars = [Bar(logit, f"{logit:.2f}", token_label(each.piece)) for logit, each in pairs]
    return Lesson(words, partial(dot_chart, bars))


def _odds(journey: Journey, canvas: Canvas) -> list[Text]:
    odds = [(math.exp(each.logprob), token_label(each.piece)) for each in journey.walk.top]
    rest = max(0, 1 - sum(share for share, _ in odds))
    bars = [Bar(share, percent(share), label) for share, label in odds]
    bars[0] = bars[0]._replace(margin="▶", style=canvas.palette.heading)
    bars.append(Bar(rest, percent(rest), "all the others", style=canvas.palette.muted))
    return bar_chart(bars, canvas, percent_tick)


def probabilities(journey: Journey) -> Lesson:
    best = journey.walk.top[0]
    words = (
        "Softmax again turns scores into shares: each token's chance of coming next. After "
        f"{journey.word}, the model's favourite is {quoted_token(best.piece)}, at "
        f"{percent(math.exp(best.logprob))}."
    )
    return Lesson(words, partial(_odds, journey))


def _draw(step: Step, canvas: Canvas) -> list[Text]:
    lines = stage_summary(step, canvas.width, canvas.palette)
    lines += draw_bar(step, canvas.width, canvas.palette)
    bars = []
    for candidate in all_candidates(step):
        if odds := candidate.probability:
            pointer = "▶" if candidate.id == step.id else ""
            bars.append(Bar(odds, percent(odds), token_label(candidate.piece), pointer))
    bars.sort(key=lambda each: each.value, reverse=True)  # as they lie between 0 and 1
    lines.append(canvas.muted("the sampler's probabilities"))
    return lines + bar_chart(bars, canvas.without(lines), percent_tick)


def _staircase(journey: Journey, continuation: Continuation, canvas: Canvas) -> list[Text]:
    """A row for each pass. All begin at one token, so that the text is seen to grow."""
    palette = canvas.palette
    room = canvas.width - ODDS_WIDTH
    favourites = continuation.favourites[: max(1, canvas.height - 1)]
    labels = [token_label(each.piece) for each in favourites]
    while len(labels) > 1 and cell_len("".join(labels)) > room - SHORTEST_LEAD_IN:
        labels.pop()
    text = "".join(token_label(token.piece) for token in journey.read[-canvas.width :])
    if cell_len(text) > (kept := max(1, room - cell_len("".join(labels)))):
        while cell_len(text) >= kept:
            text = text[1:]
        text = f"…{text}"
    lines = [canvas.muted("chance  what it has read, and [its favourite]")]
    spaced = canvas.height > 2 * len(labels)
    for label, favourite in zip(labels, favourites, strict=False):
        chance = f"{percent(math.exp(favourite.logprob)):>6}  "
        if spaced:
            lines.append(Text())
        lines.append(Text.assemble(chance, text, (f"[{label}]", palette.heading)))
        text += label
    return lines


def next_token(journey: Journey, continuation: Continuation | None = None) -> Lesson:
    favourite = quoted_token(journey.walk.top[0].piece)
    again = "That token joins the text, and the whole journey begins again for the one after it."
    step = journey.following
    if step and step.draw:
        words = (
            f"The favourite is {favourite}. This reply was drawn by lot: a random number "
            f"picked among the odds that the sampler left. It was {step.draw.value:.2f}, which "
            f"gave {quoted_token(step.chosen.piece)}. {again}"
        )
        return Lesson(words, partial(_draw, step))
    words = (
        f"Take the favourite, {favourite}. {again} A chat usually draws by the odds instead, "
        "which is why its replies vary."
    )
    assert continuation is not None
    after = journey.position + 1
    if after < len(journey.tokens) and journey.tokens[after].id != journey.walk.top[0].id:
        words += f" This text in fact goes on with {journey.quoted(after)}."
    return Lesson(words, partial(_staircase, journey, continuation))
