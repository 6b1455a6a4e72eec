"""What it all costs, as timed just now on the loaded model."""

from functools import partial
from itertools import accumulate

from rich.text import Text

from glasschat.engine.inspection.walk_results import AllAtOnce, AttentionCost, CacheSaving
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.charts import ruler, tick_labels
from glasschat.tui.drawing.graphs import Bar, bar_chart, round_up
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.drawing.walk.journey import Journey, Lesson
from glasschat.tui.text import plural, token_label

NAME_WIDTH = 12


def _time(seconds: float) -> str:
    return f"{1000 * seconds:,.{int(seconds < 0.01)}f} ms"


def _time_tick(seconds: float) -> str:
    return f"{1000 * seconds:,g} ms"


def _timeline(run: AllAtOnce, canvas: Canvas) -> list[Text]:
    ends = list(accumulate(timing.seconds for timing in run.in_turn))
    limit = round_up(max(ends[-1], run.together.seconds))
    cells = max(4, canvas.width - NAME_WIDTH - 12)
    thickness = 2 if canvas.height >= 2 * len(ends) + 5 else 1

    def row(name: Text, start: float, stop: float) -> list[Text]:
        name.truncate(NAME_WIDTH, overflow="ellipsis")
        name.align("right", NAME_WIDTH)
        first, last = (round(seconds / limit * cells) for seconds in (start, stop))
        span = Text.assemble(
            canvas.muted(" │"), " " * first, ("█" * max(1, last - first), canvas.palette.accent)
        )
        labelled = Text.assemble(name, span, f" {_time(stop)}")
        return [labelled, *[Text.assemble(" " * NAME_WIDTH, span)] * (thickness - 1)]

    origin = NAME_WIDTH + 1
    ticks = {origin + cells * n // 2: _time_tick(limit * n / 2) for n in range(3)}
    axis = ruler(origin, origin + cells, dict.fromkeys(ticks, "┴") | {origin: "┼"})
    lines = [canvas.muted(tick_labels(ticks)), canvas.muted(axis)]
    lines += row(Text("all at once", BOLD), 0, run.together.seconds)
    if canvas.height > len(lines) + thickness * len(ends):
        lines.append(Text.assemble(("one by one:".rjust(NAME_WIDTH), BOLD), canvas.muted(" │")))
    for piece, start, stop in zip(run.pieces, [0, *ends], ends, strict=False):
        lines += row(Text(token_label(piece)), start, stop)
    return lines


def all_at_once(journey: Journey, run: AllAtOnce) -> Lesson:
    in_turn = sum(timing.seconds for timing in run.in_turn)
    outcome = (
        "with the same favourite" if run.same_favourite else "and rounding changed the favourite"
    )
    how = "Thanks to the mask, a text that is already there can be read all at once."
    if len(journey.spec.attention_layers) < len(journey.spec.layers):
        how = "A text that is already there can be read in one pass, though recurrence takes turns."
    words = (
        f"{how} A reply cannot: each token waits for the last. Timed just now, "
        f"{plural(run.together.tokens, 'token')} took {_time(run.together.seconds)} in one pass "
        f"and {_time(in_turn)} one by one, {outcome}."
    )
    return Lesson(words, partial(_timeline, run))


def attention_cost(journey: Journey, cost: AttentionCost) -> Lesson:
    longest = cost.lengths[-1]
    half = cost.lengths[(len(cost.lengths) - 1) // 2]
    words = (
        "Each token is scored against all before it, so twice the text makes about four times "
        "the pairs: the cost is quadratic."
    )
    if window := journey.spec.attention_layers[cost.layer].window:
        words += f" This model's window ends that growth at {plural(window, 'token')}."
    words += (
        f" Timed just now on your text, cut or repeated: {half.length:,} tokens took "
        f"{_time(half.seconds)}, and {longest.length:,} took {_time(longest.seconds)}"
    )
    words += f", {longest.seconds / half.seconds:.1f} times as long." if half.seconds else "."
    bars = [
        Bar(
            each.seconds,
            _time(each.seconds),
            plural(each.pairs, "pair"),
            plural(each.length, "token"),
        )
        for each in cost.lengths
    ]

    def picture(canvas: Canvas) -> list[Text]:
        title = canvas.titled(
            f"Scores and sums in layer {cost.layer}:",
            "its time, minus that of a run that skips them",
        )
        return [title, *bar_chart(bars, canvas.without([title]), _time_tick)]

    return Lesson(words, picture, cost.layer)


def cache(journey: Journey, saving: CacheSaving) -> Lesson:
    spec = journey.spec
    size = f"{saving.bytes_per_token / 1000:,.1f} kB"
    kept = f"its keys and values never change. A cache keeps them, at {size} a token"
    if len(spec.attention_layers) < len(spec.layers):
        kept = "what the layers made of it never changes. A cache keeps that"
    longest = saving.lengths[-1]
    words = (
        f"No token sees a later one, so {kept}. Timed just now on your text, cut or repeated: "
        f"after {longest.length:,} tokens, one more took {_time(longest.with_cache.seconds)} "
        f"with the cache, and {_time(longest.without_cache.seconds)} computing them all again."
    )

    def picture(canvas: Canvas) -> list[Text]:
        bars = []
        for length, without, cached in saving.lengths[-max(1, (canvas.height - 2) // 2) :]:
            text = plural(length, "token")
            bars.append(Bar(without.seconds, _time(without.seconds), "no cache", text))
            label = f"cache: {cached.tokens} computed"
            bars.append(Bar(cached.seconds, _time(cached.seconds), label, "", BOLD))
        return bar_chart(bars, canvas, _time_tick)

    return Lesson(words, picture)
