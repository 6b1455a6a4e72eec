"""Why this token, and not that one: in words, and in one picture."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate

from rich.text import Text

from glasschat.engine.inspection.maps import Pushes, Why
from glasschat.engine.steps import Step
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.graphs import bar_chart, signed_column_chart
from glasschat.tui.drawing.heat import scale_for, signed, text_legend
from glasschat.tui.drawing.internals.names import part_name, token_at
from glasschat.tui.drawing.internals.pushes import strongest_parts
from glasschat.tui.drawing.internals.shaded_text import shaded_text, strongest_tokens
from glasschat.tui.drawing.layout import side_by_side, wrapped
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.text import percent, quoted_token
from glasschat.weights.spec import ModelSpec

WORTH_NAMING = 0.005  # logits; less would be written as 0.00
THREE_PANELS = 130  # columns
TWO_PANELS = 64
WIDEST_PROSE = 150
PLAIN_PANEL_ROWS = 12
FEWEST_PANEL_ROWS = 7


def _odds(pushes: Pushes) -> str:
    target, against = pushes.pair
    assert against is not None
    lead = pushes.lead
    standing = f"it {'leads' if lead >= 0 else 'trails'} by {abs(lead):.2f} logits"
    cap = ", before the soft cap" if pushes.capped else ""
    return (
        f"The model gave {quoted_token(target.piece)} {percent(math.exp(target.logprob))} and "
        f"{quoted_token(against.piece)} {percent(math.exp(against.logprob))}: {standing}{cap}."
    )


def _how_chosen(pushes: Pushes, step: Step | None) -> str:
    """Only of a token that this model wrote here."""
    if step is None or step.id != pushes.pair.target.id:
        return ""
    if step.forced:
        return "It was forced, and not drawn."
    if step.rank == 1 or step.chosen.probability is None:
        return ""
    if step.draw is None:
        return f"It ranked {step.rank:,}, and the sampler's settings put it first."
    return (
        f"It ranked {step.rank:,}, and chance chose it: the sampler gave it "
        f"{percent(step.chosen.probability)}."
    )


def _for_and_against(subject: str, shares: Mapping[str, float]) -> str:
    best = max(shares, key=shares.__getitem__)
    worst = min(shares, key=shares.__getitem__)
    sides = []
    if shares[best] >= WORTH_NAMING:
        sides.append(f"{best} gave it most ({signed(shares[best])})")
    if shares[worst] <= -WORTH_NAMING:
        sides.append(f"{worst} took most ({signed(shares[worst])})")
    return f"{subject}, {' and '.join(sides)}." if sides else ""


def running_lead(pushes: Pushes) -> list[float]:
    """After each layer. What belongs to no layer counts from the start."""
    layers = pushes.layers.tolist()
    return list(accumulate(layers, initial=pushes.lead - sum(layers)))[1:]


def _layers(pushes: Pushes) -> str:
    totals = running_lead(pushes)
    ahead = totals[-1] >= 0
    since = max((n + 1 for n, total in enumerate(totals) if (total >= 0) != ahead), default=0)
    return f"Summed layer by layer, it stays {'ahead' if ahead else 'behind'} from layer {since}."


def explanation(
    why: Why, pieces: Sequence[bytes], spec: ModelSpec, step: Step | None = None
) -> list[str]:
    """The odds, and then what was measured of their causes."""
    pushes = why.pushes
    words = {token_at(pieces, n): share for n, share in enumerate(why.sources.tolist())}
    parts = {part_name(part, spec): share for part, share in pushes.parts.items()}
    sentences = [
        _odds(pushes),
        _how_chosen(pushes, step),
        _for_and_against("Directly through attention", words),
        _layers(pushes),
        _for_and_against("Of the parts", parts),
    ]
    return [sentence for sentence in sentences if sentence]


def _panels(why: Why, pieces: Sequence[bytes], spec: ModelSpec, canvas: Canvas) -> list[Text]:
    count = 3 if canvas.width >= THREE_PANELS else 2 if canvas.width >= TWO_PANELS else 1
    panel = canvas.sized(width=(canvas.width + 3) // count - 3, height=canvas.height - 1)
    bars = panel.height - 2
    layers = signed_column_chart(running_lead(why.pushes), "layer", panel)
    parts = bar_chart(strongest_parts(why.pushes, spec, bars), panel)
    panels = [
        [canvas.titled("Layers", "its lead so far, in logits"), *layers],
        [canvas.titled("Parts", "direct share, in logits"), *parts],
    ]
    if count == 1:
        return [*panels[0], Text(), *panels[1]]
    if count == 3:
        words = strongest_tokens(pieces, dict(enumerate(why.sources.tolist())), bars)
        title = canvas.titled("Words", "direct share, in logits")
        panels.insert(0, [title, *bar_chart(words, panel)])
    return reduce(lambda right, left: side_by_side(left, right, panel.width), reversed(panels))


def why_lines(
    why: Why, pieces: Sequence[bytes], spec: ModelSpec, step: Step | None, canvas: Canvas
) -> list[Text]:
    odds, *causes = explanation(why, pieces, spec, step)
    prose = Text.assemble((odds, BOLD), " ", " ".join(causes))
    lines = wrapped(prose, min(canvas.width, WIDEST_PROSE))
    gap = [Text()] if canvas.height >= 26 or not canvas.height else []
    sources = dict(enumerate(why.sources.tolist()))
    scale = scale_for(sources.values(), "logits", is_signed=True)
    total = f"{signed(sum(sources.values()))} in all"
    title = canvas.titled("Earlier words", f"by their direct share through attention, {total}")
    lines += [*gap, title]
    free = canvas.height - len(lines) - 1 - len(gap)
    rows = max(1, min(free - FEWEST_PANEL_ROWS, free // 3)) if canvas.height else 0
    lines += shaded_text(pieces, sources, scale, canvas._replace(height=rows))
    lines += [text_legend(scale, canvas.width, canvas.palette), *gap]
    rows = max(FEWEST_PANEL_ROWS, canvas.height - len(lines)) if canvas.height else PLAIN_PANEL_ROWS
    return lines + _panels(why, pieces, spec, canvas.sized(height=rows))
