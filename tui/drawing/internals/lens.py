"""What the model would predict after each layer."""

import math
from collections.abc import Sequence

from rich.text import Text

from glasschat.engine.inspection.results import LensLayer
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.charts import bar, side_by_side
from glasschat.tui.drawing.graphs import column_chart, percent_tick, round_up
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.drawing.text import percent, quoted_token, token_label

PREDICTION_WIDTH = 18
SHORTEST_CHART = 8


def lens_table(layers: Sequence[LensLayer], canvas: Canvas) -> list[Text]:
    palette = canvas.palette
    target = quoted_token(layers[-1].target.piece)
    bar_width = max(10, canvas.width // 6)
    shown = max(1, (canvas.width - bar_width - 22) // PREDICTION_WIDTH)
    lines = [
        canvas.muted(f"layer   rank  model's probability of {target}, then its top predictions")
    ]
    for layer, top, chosen in layers:
        probability = math.exp(chosen.logprob)
        line = Text.assemble(
            (f"{layer:>5}", palette.muted),
            f"{chosen.rank:>7,}{percent(probability):>7} ",
            ("│", palette.muted),
            (bar(probability, bar_width), palette.accent),
            ("│", palette.muted),
        )
        for candidate in top[:shown]:
            label = Text(token_label(candidate.piece))
            label.truncate(PREDICTION_WIDTH - 8, overflow="ellipsis", pad=True)
            is_target = candidate.id == chosen.id
            line.append(f"{percent(math.exp(candidate.logprob)):>7}", palette.muted)
            line.append("▶" if is_target else " ", palette.accent if is_target else None)
            line.append(label.plain, palette.heading if is_target else None)
        lines.append(line)
    return lines


def _probability_chart(layers: Sequence[LensLayer], canvas: Canvas) -> list[Text]:
    probabilities = [math.exp(layer.target.logprob) for layer in layers]
    limit = max(0.001, round_up(max(probabilities)))
    labels = {0.0: "0", 1.0: percent_tick(limit)}
    return column_chart([p / limit for p in probabilities], labels, "layer", canvas)


def _rank_chart(layers: Sequence[LensLayer], canvas: Canvas) -> list[Text]:
    """Rank 1 is at the top, so that both charts rise as the answer forms."""
    decades = len(str(max(layer.target.rank for layer in layers)))
    shares = [1 - math.log10(max(1, layer.target.rank)) / decades for layer in layers]
    bottom = str(10**decades) if decades < 4 else f"{10 ** (decades - 3)}k"
    return column_chart(shares, {0.0: bottom, 1.0: "1"}, "layer", canvas)


def lens_charts(layers: Sequence[LensLayer], canvas: Canvas) -> list[Text]:
    beside = canvas.width >= 60
    width = (canvas.width - 3) // 2 if beside else canvas.width
    each = canvas.sized(width=width, height=canvas.height - 1)
    odds = [Text.assemble(("probability by layer", BOLD)), *_probability_chart(layers, each)]
    ranks = [Text.assemble(("rank (log scale) by layer", BOLD)), *_rank_chart(layers, each)]
    return side_by_side(odds, ranks, width) if beside else [*odds, Text(), *ranks]


def lens_lines(layers: Sequence[LensLayer], canvas: Canvas) -> list[Text]:
    table = lens_table(layers, canvas)
    height = max(SHORTEST_CHART, canvas.height - len(table) - 1)
    return [*lens_charts(layers, canvas.sized(height=height)), Text(), *table]
