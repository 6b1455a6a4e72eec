"""Which parts of the model raised a token's logit, and which lowered it."""

from collections.abc import Sequence

from rich.text import Text

from glasschat.engine.inspection.results import Contribution
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.graphs import Bar, bar_chart

FEWEST_LISTED = 5


def _name(part: Contribution) -> str:
    if part.layer is None:
        return part.part
    if part.head is None:
        return f"layer {part.layer} {part.part}"
    return f"layer {part.layer} {part.part} {part.head}"


def _bars(title: str, parts: Sequence[Contribution]) -> list[Bar]:
    return [
        Bar(part.amount, f"{part.amount:+.2f}", _name(part), "" if row else title)
        for row, part in enumerate(parts)
    ]


def contribution_lines(
    parts: Sequence[Contribution], target: str, canvas: Canvas, *, capped: bool
) -> list[Text]:
    total = sum(part.amount for part in parts)
    cap = ", before the soft cap" if capped else ""
    summary = canvas.note(
        f"Pushes on the centred logit of {target}: its logit less the mean of all tokens', since "
        f"what moves every logit alike changes no odds. All {len(parts):,} parts add up to it, "
        f"{total:.2f}, with the final norm's scale held fixed{cap}."
    )
    chart = canvas.sized(height=canvas.height - len(summary) - 1)
    count = max(FEWEST_LISTED, (chart.height - 2) // 2)
    by_size = sorted(parts, key=lambda part: abs(part.amount), reverse=True)
    up = [part for part in by_size if part.amount > 0][:count]
    down = [part for part in by_size if part.amount < 0][:count]
    bars = [*_bars("pushed it up", up), *_bars("pushed it down", down)]
    return [*summary, Text(), *bar_chart(bars, chart)]
