"""One token's candidates, and what the sampler did to them."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text

from glasschat.engine.steps import Candidate, Step
from glasschat.tui.drawing.charts import bar
from glasschat.tui.drawing.palette import BOLD, Palette
from glasschat.tui.drawing.tokens import TokenFlow
from glasschat.tui.text import one_line, percent, token_label

FIGURES_WIDTH = 19  # cells: the rank and both probabilities
SAMPLER_WIDTH = 8  # of those
BAR_STRENGTH = 0.38  # of its colour, so that the token over it stays readable


def all_candidates(step: Step) -> list[Candidate]:
    known = [*step.top, *step.promoted]
    return known if any(c.id == step.id for c in known) else [*known, step.chosen]


def visible_candidates(step: Step, rows: int, selected: int | None = None) -> list[Candidate]:
    """The model's best, with room made for the chosen token and for the sampler's favourites."""

    def urgency(candidate: Candidate) -> tuple[bool, bool, float]:
        odds = max(math.exp(candidate.logprob), candidate.probability or 0)
        return candidate.id == selected, candidate.id == step.id, odds

    known = all_candidates(step)
    kept = sorted(known, key=urgency, reverse=True)[:rows]
    return [candidate for candidate in known if candidate in kept]


def _figures(rank: str, model: str, sampler: str) -> tuple[str, str, str]:
    return f"{rank:>4}", f"{model:>7}", f"{sampler:>{SAMPLER_WIDTH}}"


def _bar_width(width: int, *, sampled: bool = True) -> int:
    figures = FIGURES_WIDTH if sampled else FIGURES_WIDTH - SAMPLER_WIDTH
    return max(1, width - figures - 1)


def candidate_heading(
    palette: Palette, *, width: int, served: bool = False, sampled: bool = True
) -> Text:
    """Ends in the bars' scale, which says whose probabilities they show."""
    whose = "server" if served else "model"
    rank, model, sampler = _figures("rank", whose, "" if served else "sampler")
    heading = Text.assemble((rank + model + (sampler if sampled else ""), palette.muted))
    axis = _bar_width(width, sampled=sampled) - len("0  100%")
    if axis >= len(whose) + 2:
        heading.append(f" 0 {f' {whose} ':┄^{axis}} 100%", palette.muted)
        heading.highlight_regex("┄+", palette.faint)
    return heading


@lru_cache(maxsize=256)
def _bar_style(colour: str, eighths: int, palette: Palette) -> Style:
    return Style(bgcolor=palette.wash(colour, BAR_STRENGTH * eighths / 8))


def _label_over_bar(label: Text, share: float, width: int, colour: str, palette: Palette) -> Text:
    """Under the label the bar is a background, and a cell that it half fills is half as strong."""
    eighths = round(min(share, 1) * width * 8) if share > 0 else 0
    label.truncate(width, overflow="ellipsis")
    if not eighths:
        return label
    edges = list(accumulate(map(cell_len, label.plain), initial=0))
    covered = bisect_right(edges, eighths // 8) - 1  # characters
    full = _bar_style(colour, 8, palette)
    label.stylize(full, 0, covered)
    if covered < len(label):
        part = min(8, eighths - 8 * edges[covered])
        if part:
            label.stylize(_bar_style(colour, part, palette), covered, covered + 1)
        return label
    blocks = bar(share, width)[edges[-1] :].rstrip()
    whole = blocks.count("█")
    ink = Style(color=full.bgcolor)
    label.append(blocks[:whole], full + ink)
    label.append(blocks[whole:], ink)
    return label


def candidate_row(
    candidate: Candidate,
    width: int,
    palette: Palette,
    *,
    chosen: bool = False,
    selected: bool = False,
    sampled: bool = True,
) -> Text:
    """The token comes last, where no width of its own can move a column, and over its bar."""
    probability = math.exp(candidate.logprob)
    place = f"{candidate.rank // 1000}k" if candidate.rank > 9999 else str(candidate.rank or "")
    verdict = "" if candidate.probability is None else percent(candidate.probability)
    if candidate.cut_by:
        verdict = one_line(candidate.cut_by).replace("constraint", "constr.")[:7]
    rank, model, sampler = _figures(place, percent(probability), verdict)
    figures = Text.assemble(
        (rank, palette.active if selected else palette.muted),
        (model, palette.heading if selected else ""),
        (sampler if sampled else "", palette.muted if candidate.cut_by else ""),
        " ",
    )
    name = ("▶" if chosen else " ") + token_label(candidate.piece)
    label = Text.assemble((name, BOLD if chosen else ""))
    if selected:
        label.stylize(Style(bold=True, underline=True), 1)
    colour = palette.muted_colour if candidate.cut_by else palette.accent_colour
    cells = _bar_width(width, sampled=sampled)
    return figures + _label_over_bar(label, probability, cells, colour, palette)


def remainder_row(
    step: Step, shown: Sequence[Candidate], vocabulary: int, palette: Palette, *, width: int
) -> Text:
    rest = 1 - sum(math.exp(c.logprob) for c in shown if not math.isnan(c.logprob))
    sampler = ""
    if step.chosen.probability is not None:
        sampler = percent(max(0.0, round(1 - sum(c.probability or 0 for c in shown), 5)))
    others = " all others"
    if vocabulary:
        count = vocabulary - len(shown)
        others = f" the other {count:,}"
        if len(others) > _bar_width(width):
            others = f" {count:,} more"
    figures = "".join(_figures("", percent(max(rest, 1e-9)), sampler))
    label = Text.assemble((others, Style(italic=True)))
    over_bar = _label_over_bar(label, rest, _bar_width(width), palette.muted_colour, palette)
    return Text.assemble((figures + " ", palette.muted), over_bar)


def stage_summary(step: Step, width: int, palette: Palette) -> list[Text]:
    parts = [one_line(s.label) + (" (kept the best)" if s.rescued else "") for s in step.stages]
    parts += [f"drew {step.draw.value:.2f}"] if step.draw else []
    parts += ["forced"] if step.forced else []
    return TokenFlow(width + 1, [f"{part} → " for part in parts[:-1]] + parts[-1:]).lines(
        lambda _: palette.muted
    )


def draw_bar(step: Step, width: int, palette: Palette) -> list[Text]:
    """The survivors laid end to end from 0 to 1, and where the draw fell among them."""
    if step.draw is None or width < 4:
        return []
    odds = sorted((c.probability or 0 for c in all_candidates(step)), reverse=True)
    edges = [sum(odds[: n + 1]) for n in range(len(odds))]
    pointer = min(width - 1, int(step.draw.value * width))
    line = Text()
    for cell in range(width):
        at = (cell + 0.5) / width
        if cell == pointer or step.draw.start <= at < step.draw.stop:
            line.append("█", palette.accent)
        else:
            line.append(
                "·" if at >= edges[-1] else "▒░"[sum(at >= edge for edge in edges) % 2],
                palette.muted,
            )
    label = f"{step.draw.value:.2f}"
    below = f"{' ' * pointer}▲ {label}" if pointer + 6 <= width else f"{label} ▲".rjust(pointer + 1)
    scale = Text(below.ljust(width))
    if scale.plain.startswith("  "):
        scale = Text.assemble(("0", palette.muted), scale[1:])
    if scale.plain.endswith("  "):
        scale = Text.assemble(scale[:-1], ("1", palette.muted))
    return [line, scale]
