"""The second half of attention: scores become weights, and the weights blend the values."""

import heapq
import math
from collections.abc import Sequence
from functools import partial

from rich.text import Text

from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.charts import bar
from glasschat.tui.drawing.heat import scale_for
from glasschat.tui.drawing.heat_map import Axis, HeatMap, heat_map_lines, numbered
from glasschat.tui.drawing.layout import shortened, side_by_side
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.drawing.walk.journey import Journey, Lesson
from glasschat.tui.drawing.walk.scores import scale_label
from glasschat.tui.text import percent, plural

NAME_WIDTH = 12
LARGEST_PLAIN_SCORE = 9  # e to a greater power is too long a number to read
LONGEST_VALUE_NAME = 9
VALUES_MARGIN = 19
VALUES_MARGIN_ROWS = 4  # the axis, the sum, the readout and the legend


def _strongest(weights: Sequence[float], rows: int) -> list[int]:
    """Positions in order. If some are left out, so is one more, to leave a row for the rest."""
    count = rows if len(weights) <= rows else rows - 1
    return sorted(heapq.nlargest(max(1, count), range(len(weights)), key=weights.__getitem__))


def _with_rest(values: Sequence[float], shown: Sequence[int]) -> list[float]:
    listed = [values[position] for position in shown]
    rest = [value for position, value in enumerate(values) if position not in shown]
    return [*listed, math.fsum(rest)] if rest else listed


def _names(journey: Journey, shown: Sequence[int], canvas: Canvas) -> list[Text]:
    names = [Text(journey.label(position), journey.link(position)) for position in shown]
    if rest := journey.position + 1 - len(shown):
        names.append(canvas.muted(plural(rest, "other")))
    return names


def _share_bars(shares: Sequence[float], width: int, canvas: Canvas) -> list[Text]:
    """Under a scale from 0 to 100%."""
    palette = canvas.palette
    cells = max(6, width - 8)
    lines = [canvas.muted(f"{0:>8}{'100%':>{cells}}")]
    for share in shares:
        filled = bar(share, cells), palette.accent + palette.band
        lines.append(Text.assemble(f"{percent(share):>6} ", ("│", palette.muted), filled))
    return lines


def _spaced(lines: list[Text], heading: int, canvas: Canvas) -> list[Text]:
    if 2 * len(lines) - heading > canvas.height:
        return lines
    return lines[:heading] + [each for line in lines[heading:] for each in (line, Text())][:-1]


def _by_scale(journey: Journey, canvas: Canvas) -> list[Text]:
    mixer = journey.attention
    usual = mixer.head_width**-0.5
    titles = {1.0: "not scaled"} | {usual: f"× 1/√{mixer.head_width}"}
    same = [scale for scale in titles if math.isclose(scale, mixer.scale)]
    own = same[0] if same else mixer.scale
    titles[own] = f"{titles.get(own, f'× {scale_label(own)}')}: this model"
    shown = _strongest(journey.walk.weights, canvas.height - 2)
    lines = [canvas.muted("attention to"), Text(), *_names(journey, shown, canvas)]
    width = (canvas.width - NAME_WIDTH) // len(titles) - 3
    for number, (scale, title) in enumerate(titles.items()):
        shares = _with_rest(journey.arithmetic.weights_by_scale[scale], shown)
        heading = Text(title, canvas.palette.heading if scale == own else BOLD)
        column = [heading, *_share_bars(shares, width, canvas)]
        lines = side_by_side(lines, column, NAME_WIDTH + number * (width + 3))
    return _spaced(lines, 2, canvas)


def scale(journey: Journey) -> Lesson:
    mixer = journey.attention
    verdict = "So does this one."
    if not math.isclose(mixer.scale, mixer.head_width**-0.5):
        verdict = f"This one was trained with a scale of its own, {scale_label(mixer.scale)}."
    words = (
        f"Why scale? Call the number of products d, here {mixer.head_width}. By chance alone their "
        f"sum is about √d = {mixer.head_width**0.5:.3g} times the size of one. Scores so far apart "
        f"tend to give one token all the attention, so most models multiply by 1/√d. {verdict}"
    )
    return Lesson(words, partial(_by_scale, journey))


def _shift(journey: Journey) -> float:
    """Taking the same from every score changes no share."""
    sink = journey.arithmetic.sink
    peak = max(*journey.walk.scores, -math.inf if sink is None else sink)
    return 0 if -1 <= peak <= LARGEST_PLAIN_SCORE else peak


def _softmax_table(journey: Journey, canvas: Canvas) -> list[Text]:
    sink = journey.arithmetic.sink
    shift = _shift(journey)
    scores = journey.walk.scores
    shown = _strongest(journey.walk.weights, canvas.height - 2 - (sink is not None))
    names = _names(journey, shown, canvas)
    powers = _with_rest([math.exp(score - shift) for score in scores], shown)
    printed = [f"{scores[position]:.2f}" for position in shown] + [""] * (len(names) - len(shown))
    if sink is not None:
        names.append(canvas.muted("the sink"))
        printed.append(f"{sink:.2f}")
        powers.append(math.exp(sink - shift))
    total = math.fsum(powers)

    def columns(score: str, power: str) -> str:
        return f"{score:>7} {power:>15}"

    power_name = f"e^(score{-shift:+.2f})" if shift else "e^score"
    division = canvas.muted(f" ÷ {total:,.3f} =")
    sums = [canvas.muted(columns("score", power_name))]
    for score, power in zip(printed, powers, strict=True):
        sums.append(Text.assemble(columns(score, f"{power:,.3f}"), division))
    sums.append(Text(columns("", f"{total:,.3f}"), canvas.palette.heading))
    names = [canvas.muted("token"), *names, Text("sum", canvas.palette.heading)]
    table = side_by_side(names, sums, NAME_WIDTH)
    used = max(line.cell_len for line in table)
    bars = _share_bars([power / total for power in powers], canvas.width - used - 3, canvas)
    bars.append(Text(f"{percent(1):>6}", canvas.palette.heading))
    return _spaced(side_by_side(table, bars, used), 1, canvas)


def softmax(journey: Journey) -> Lesson:
    weights = journey.walk.weights
    words = (
        "Softmax turns scores into weights that add up to 100%. It raises e (2.718…) to the "
        "power of each score, which is always positive, and divides each result by their sum."
    )
    if _shift(journey):
        words += " Shifting all scores alike changes no weight."
    if journey.attention.sinks:
        words += " A learned sink takes a share, and passes nothing on."
    else:
        words += f" {journey.quoted(weights.index(max(weights)))} gets the most."
    return Lesson(words, partial(_softmax_table, journey))


def _values_map(journey: Journey, canvas: Canvas) -> list[Text]:
    work = journey.arithmetic
    weights = journey.walk.weights
    shown = _strongest(weights, min(len(work.weighted_values), canvas.height - VALUES_MARGIN_ROWS))
    count = max(1, min(len(work.output), (canvas.width - VALUES_MARGIN) // 2))
    output = work.output[:count]
    rows = [work.weighted_values[position][:count] for position in shown]
    names = {n: shortened(journey.label(n), LONGEST_VALUE_NAME) for n in shown}
    labels = [f"{name} × {percent(weights[n]):>5}" for n, name in names.items()]
    if rest := len(weights) - len(shown):
        listed = map(math.fsum, zip(*rows, strict=True))
        rows.append(tuple(total - part for total, part in zip(output, listed, strict=True)))
        labels.append(plural(rest, "other"))
    rows.append(output)

    def readout(row: int, column: int) -> str:
        parts = sorted((each[column] for each in rows[:-1]), key=abs, reverse=True)
        terms = " ".join(f"{part:+.2g}" for part in parts[:3]) + " …" * (len(parts) > 3)
        return f"number {column} of {len(work.output)}, where {terms} = {output[column]:+.2g}"

    heat = HeatMap(
        rows,
        Axis("token", [*labels, "sum ="], of_tokens=True),
        numbered("number", range(count)),
        scale_for((value for row in rows for value in row), "", is_signed=True),
        readout,
        lambda row, column: {},
    )
    return heat_map_lines(heat, canvas)


def weighted_sum(journey: Journey) -> Lesson:
    gate = " A gate then lets part of it through." if journey.attention.gated else ""
    words = (
        "Each token's value is multiplied by its weight: one row below, with a shade for each "
        "number. Adding down the columns gives the last row, which is what this head gathered "
        f"for {journey.word}.{gate}{journey.edit_note('mixed', 'it after that')}"
    )
    return Lesson(words, partial(_values_map, journey))
