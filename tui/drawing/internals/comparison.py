"""Two models on one text: where they differ, the largest difference first."""

import math
from collections.abc import Sequence

from rich.cells import set_cell_size
from rich.text import Text

from glasschat.engine.inspection.maps import Comparison
from glasschat.engine.steps import perplexity
from glasschat.tui.drawing.canvas import Canvas, selects
from glasschat.tui.drawing.charts import bar
from glasschat.tui.drawing.heat import scale_for, text_legend
from glasschat.tui.drawing.internals.shaded_text import shaded_text
from glasschat.tui.drawing.palette import BOLD
from glasschat.tui.text import one_line, percent, plural, token_label

PLAIN_ROWS = 20
FIGURES_WIDTH = 34


def _summary(found: Comparison, canvas: Canvas) -> list[Text]:
    lines = [
        Text.assemble((f"{letter} ", BOLD), one_line(name))
        for letter, name in zip("AB", found.names, strict=True)
    ]
    count = len(found.ids)
    first, second = (perplexity(sum(row), count) for row in found.logprobs.tolist())
    agreed = sum(a == b for a, b in zip(*found.favourites.tolist(), strict=True))
    return lines + canvas.note(
        f"{plural(count, 'token')}: mean KL {sum(found.divergence.tolist()) / count:.3g}, same "
        f"favourite {percent(agreed / count)}, perplexity {first:.2f} and {second:.2f}."
    )


def _table(found: Comparison, limit: float, rows: int, canvas: Canvas) -> list[Text]:
    word = max(8, min(18, (canvas.width - FIGURES_WIDTH) // 4))
    cells = max(4, canvas.width - FIGURES_WIDTH - 3 * word - 1)

    def words(*labels: str) -> str:
        return "".join(set_cell_size(label, word - 1) + " " for label in labels)

    figures = f"{'at':>6}{'A gave':>8}{'B gave':>8}{'KL(A‖B)':>10}  "
    lines = [canvas.muted(figures + " " * (cells + 1) + words("token", "A's best", "B's best"))]
    for index in found.largest_first()[:rows]:
        first, second = (percent(math.exp(p)) for p in found.logprobs[:, index].tolist())
        divergence = float(found.divergence[index])
        tokens = [int(found.ids[index]), *found.favourites[:, index].tolist()]
        line = Text.assemble(
            (f"{index + 1:>6}", canvas.palette.muted),
            f"{first:>8}{second:>8}{divergence:>10.3g}  ",
            (bar(divergence / limit, cells) + " ", canvas.palette.accent),
            words(*(token_label(found.pieces[token]) for token in tokens)),
        )
        line.stylize(selects(position=index))
        lines.append(line)
    return lines


def comparison_lines(found: Comparison, pieces: Sequence[bytes], canvas: Canvas) -> list[Text]:
    values = dict(enumerate(found.divergence.tolist(), 1))
    scale = scale_for(values.values(), "KL before the token, in nats", tick="{:.3g}".format)
    lines = _summary(found, canvas)
    lines += shaded_text(pieces, values, scale, canvas._replace(height=-(-canvas.height // 5)))
    lines += [text_legend(scale, canvas.width, canvas.palette), Text()]
    rows = max(3, canvas.height - len(lines) - 1) if canvas.height else PLAIN_ROWS
    return lines + _table(found, scale.limit, rows, canvas)
