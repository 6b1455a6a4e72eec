"""Two next-token distributions on one scale, and the tokens that moved most between them."""

from rich.text import Text

from glasschat.engine.inspection.results import Shift
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.graphs import Bar, bar_chart, percent_tick
from glasschat.tui.drawing.layout import side_by_side
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.text import percent, token_label


def _distributions(shift: Shift, names: tuple[str, str], canvas: Canvas) -> list[Text]:
    labels = [token_label(leader.piece) for leader in shift.leaders]
    before = [leader.before for leader in shift.leaders]
    after = [leader.after for leader in shift.leaders]
    beside = canvas.width >= 60
    column = canvas.sized(width=(canvas.width - 3) // 2) if beside else canvas

    def chart(name: str, odds: list[float]) -> list[Text]:
        bars = [Bar(p, percent(p), label) for p, label in zip(odds, labels, strict=True)]
        drawn = bar_chart(bars, column, percent_tick, reach=max(*before, *after))
        return [Text.assemble((name, BOLD)), *drawn]

    first = chart(names[0], before)
    second = chart(names[1], after)
    return side_by_side(first, second, column.width) if beside else [*first, Text(), *second]


def shift_charts(shift: Shift, names: tuple[str, str], canvas: Canvas) -> list[Text]:
    muted = canvas.palette.muted
    divergence = Text.assemble(
        ("KL divergence ", muted),
        (f"{shift.divergence:.4f} nats", BOLD),
        ("  model probabilities", muted),
    )
    movers = []
    for mover in shift.movers:
        points = (mover.after - mover.before) * 100
        movers.append(Bar(points, f"{points:+.1f}", token_label(mover.piece)))
    above_movers = canvas.sized(height=canvas.height - len(movers) - 7)
    lines = [divergence, Text(), *_distributions(shift, names, above_movers)]
    if movers:
        lines += [Text(), Text.assemble(("biggest movers", BOLD), (", in points", muted))]
    return lines + bar_chart(movers, canvas.without(lines))
