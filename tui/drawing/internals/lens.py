"""What the model would predict after each layer."""

import math
from collections.abc import Sequence

from rich.text import Text

from glasschat.engine.inspection.maps import Lens
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.charts import bar
from glasschat.tui.drawing.graphs import column_chart, percent_tick, round_up, signed_column_chart
from glasschat.tui.drawing.heat import Scale, scale_for, signed
from glasschat.tui.drawing.heat_map import HeatMap, heat_map_lines, numbered
from glasschat.tui.drawing.internals.names import token_at, token_columns
from glasschat.tui.drawing.layout import side_by_side
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.text import percent, quoted_token, token_label

PREDICTION_WIDTH = 18
SHORTEST_CHART = 8
GRID_CELL = 9
GRID_MARGIN = 9


def lens_table(lens: Lens, layers: Sequence[int], canvas: Canvas) -> list[Text]:
    """At the last position."""
    palette = canvas.palette
    target = int(lens.target_ids[-1])
    bar_width = max(10, canvas.width // 6)
    shown = max(1, (canvas.width - bar_width - 22) // PREDICTION_WIDTH)
    name = quoted_token(lens.pieces[target])
    lines = [canvas.muted(f"layer   rank  model's probability of {name}, then its top predictions")]
    for layer in layers:
        probability = math.exp(lens.logprobs[layer, -1])
        line = Text.assemble(
            (f"{layer:>5}", palette.muted),
            f"{int(lens.ranks[layer, -1]):>7,}{percent(probability):>7} ",
            ("│", palette.muted),
            (bar(probability, bar_width), palette.accent),
            ("│", palette.muted),
        )
        top = lens.top_ids[layer, -1, :shown].tolist()
        for token, logprob in zip(top, lens.top_logprobs[layer, -1].tolist(), strict=False):
            label = Text(token_label(lens.pieces[token]))
            label.truncate(PREDICTION_WIDTH - 8, overflow="ellipsis", pad=True)
            is_target = token == target
            line.append(f"{percent(math.exp(logprob)):>7}", palette.muted)
            line.append("▶" if is_target else " ", palette.accent if is_target else None)
            line.append(label.plain, palette.heading if is_target else None)
        lines.append(line)
    return lines


def _probability_chart(lens: Lens, canvas: Canvas) -> list[Text]:
    probabilities = [math.exp(logprob) for logprob in lens.logprobs[:, -1].tolist()]
    limit = max(0.001, round_up(max(probabilities)))
    labels = {0.0: "0", 0.5: percent_tick(limit / 2), 1.0: percent_tick(limit)}
    chart = column_chart([p / limit for p in probabilities], labels, "layer", canvas)
    return [Text.assemble(("probability by layer", BOLD)), *chart]


def _rank_chart(lens: Lens, canvas: Canvas) -> list[Text]:
    """Rank 1 is at the top, so that both charts rise as the answer forms."""
    ranks = lens.ranks[:, -1].tolist()
    decades = len(str(max(ranks)))
    shares = [1 - math.log10(rank) / decades for rank in ranks]
    powers = range(decades + 1) if canvas.height > 2 * decades + 2 else (0, decades)
    labels = {1 - n / decades: str(10**n) if n < 4 else f"{10 ** (n - 3)}k" for n in powers}
    chart = column_chart(shares, labels, "layer", canvas)
    return [Text.assemble(("rank (log scale) by layer", BOLD)), *chart]


def _lead_chart(lens: Lens, against: int, canvas: Canvas) -> list[Text]:
    title = f"lead over {quoted_token(lens.pieces[against])}, in logits"
    chart = signed_column_chart(lens.leads[:, -1].tolist(), "layer", canvas)
    return [Text.assemble((title, BOLD)), *chart]


def lens_charts(lens: Lens, canvas: Canvas) -> list[Text]:
    beside = canvas.width >= 60
    width = (canvas.width - 3) // 2 if beside else canvas.width
    each = canvas.sized(width=width, height=canvas.height - 1)
    odds = _probability_chart(lens, each)
    second = (
        _rank_chart(lens, each) if lens.against is None else _lead_chart(lens, lens.against, each)
    )
    return side_by_side(odds, second, width) if beside else [*odds, Text(), *second]


def lens_lines(lens: Lens, canvas: Canvas) -> list[Text]:
    """The table begins with the last layer, where the answer forms."""
    table = lens_table(lens, range(len(lens.ranks))[::-1], canvas)
    height = max(SHORTEST_CHART, canvas.height // 3, canvas.height - len(table) - 1)
    return [*lens_charts(lens, canvas.sized(height=height)), Text(), *table]


def grid_columns(width: int) -> int:
    """How many positions fit in a width."""
    return max(1, (width - GRID_MARGIN) // GRID_CELL)


def lens_grid(
    lens: Lens, pieces: Sequence[bytes], cursor: tuple[int | None, int | None], canvas: Canvas
) -> list[Text]:
    """Each layer's favourite after each token. The cursor is a layer and a position."""
    positions = lens.positions
    odds = [[math.exp(logprob) for logprob in row] for row in lens.logprobs.tolist()]
    leads = lens.leads.tolist()
    targets = [quoted_token(lens.pieces[token]) for token in lens.target_ids.tolist()]
    followed = targets[0] if len(set(targets)) == 1 else "the token that came next"
    scale = Scale(1, f"probability of {followed}")
    if lens.against is not None:
        name = f"lead over {quoted_token(lens.pieces[lens.against])}"
        scale = scale_for((lead for row in leads for lead in row), name, is_signed=True)

    def favourite(layer: int, column: int) -> bytes:
        return lens.pieces[int(lens.top_ids[layer, column, 0])]

    def readout(layer: int, column: int) -> str:
        best = percent(math.exp(lens.top_logprobs[layer, column, 0]))
        facts = [f"{quoted_token(favourite(layer, column))} {best}"]
        if lens.ranks[layer, column] > 1:
            facts.append(f"{targets[column]} {percent(odds[layer][column])}")
        if lens.against is not None:
            facts.append(f"lead {signed(leads[layer][column])}")
        return f"layer {layer} after {token_at(pieces, positions[column])}: {', '.join(facts)}"

    layer, position = cursor
    has_cursor = layer is not None and position is not None and position in positions
    heat = HeatMap(
        odds if lens.against is None else leads,
        numbered("layer", range(len(odds))),
        token_columns("after", pieces, positions),
        scale,
        readout,
        lambda layer, column: {"layer": layer, "query": positions[column]},
        (layer or 0, (position or 0) - positions.start) if has_cursor else None,
        word=lambda layer, column: token_label(favourite(layer, column)),
        narrowest_cell=GRID_CELL,
    )
    return heat_map_lines(heat, canvas)
