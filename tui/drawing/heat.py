"""A number as a colour: one hue for each sign, and glyphs or marks where there is no colour."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from rich.color import Color, blend_rgb
from rich.style import Style
from rich.text import Text

from glasschat.tui.drawing.graphs import percent_tick, round_up
from glasschat.tui.drawing.palette import Palette

STEPS = 48  # of each hue: too many to tell apart
GLYPH_SHARES = (0.02, 0.1, 0.3, 0.6)  # of the scale's limit
POSITIVE_GLYPHS = "·░▒▓█"
NEGATIVE_GLYPHS = "·-~=≡"
MARK_SHARES = (0.05, 0.2, 0.5)
SMALLEST_LIMIT = 1e-4
DARK_INK = "#0c0e12"
LIGHT_INK = "#f4f4f4"


def signed_tick(value: float) -> str:
    return f"{value:+.3g}" if value else "0"


def signed(value: float) -> str:
    """To two places, and never as minus zero."""
    return f"{round(value, 2) + 0.0:+.2f}"


class Scale(NamedTuple):
    """Colour grows with a value's square root, so that one outlier does not blank the rest."""

    limit: float
    name: str
    is_signed: bool = False
    tick: Callable[[float], str] = percent_tick

    def share(self, value: float) -> float:
        return min(1.0, abs(value) / self.limit)

    def level(self, value: float, shares: tuple[float, ...]) -> int:
        return bisect_right([share * self.limit for share in shares], abs(value))


def scale_for(
    values: Iterable[float],
    name: str,
    *,
    is_signed: bool = False,
    tick: Callable[[float], str] | None = None,
) -> Scale:
    largest = max((abs(value) for value in values if not math.isnan(value)), default=1)
    usual = signed_tick if is_signed else percent_tick
    return Scale(round_up(max(largest, SMALLEST_LIMIT)), name, is_signed, tick or usual)


@lru_cache(maxsize=1024)
def _step_style(step: int, palette: Palette) -> Style:
    hue = Color.parse(palette.negative_colour if step < 0 else palette.positive_colour)
    neutral = palette.wash(palette.muted_colour, 0.1).get_truecolor()
    strength = abs(step) / STEPS
    shade = Color.from_triplet(blend_rgb(neutral, hue.get_truecolor(), strength))
    on_bright = strength > 0.62 if palette.dark else strength < 0.72
    return Style(color=DARK_INK if on_bright else LIGHT_INK, bgcolor=shade)


def heat_style(value: float, scale: Scale, palette: Palette) -> Style:
    step = round(math.copysign(math.sqrt(scale.share(value)), value) * STEPS)
    return _step_style(step, palette)


def heat_glyph(value: float, scale: Scale) -> str:
    glyphs = NEGATIVE_GLYPHS if value < 0 else POSITIVE_GLYPHS
    return glyphs[scale.level(value, GLYPH_SHARES)]


def text_style(value: float, scale: Scale, palette: Palette) -> Style:
    """For a token in running text."""
    if math.isnan(value):
        return palette.muted
    if palette.colour:
        return heat_style(value, scale, palette)
    level = scale.level(value, MARK_SHARES)
    marks = palette.weight[level]
    return marks + Style(strike=True) if level and value < 0 else marks


def _colour_bar(scale: Scale, width: int, palette: Palette) -> Text:
    roots = (-1, -0.5, 0, 0.5, 1) if scale.is_signed else (0, 0.5, 1)
    ticks = [scale.tick(math.copysign(root**2, root) * scale.limit) for root in roots]
    free = width - sum(len(tick) + 2 for tick in ticks) - len(scale.name) - 1
    cells = max(2, min(12, free // (len(roots) - 1)))
    bar = Text()
    for root, tick in zip(roots, ticks, strict=True):
        bar.append(f"{tick} ", palette.muted)
        if root < 1:
            for cell in range(cells):
                step = round((root + (cell + 0.5) / cells / 2) * STEPS)
                bar.append(" ", _step_style(step, palette))
            bar.append(" ")
    return bar


def _named(key: Text, scale: Scale, palette: Palette) -> Text:
    return key.append(f" {scale.name}", palette.muted)


def cell_legend(scale: Scale, width: int, palette: Palette) -> Text:
    if palette.colour:
        return _named(_colour_bar(scale, width, palette), scale, palette)
    key = Text()
    for level, share in enumerate(GLYPH_SHARES, 1):
        negative = NEGATIVE_GLYPHS[level] if scale.is_signed else ""
        key.append(POSITIVE_GLYPHS[level] + negative)
        key.append(f" ≥{scale.tick(share * scale.limit).lstrip('+')}  ", palette.muted)
    if scale.is_signed:
        key.append("(lines are negative)", palette.muted)
    return _named(key, scale, palette)


def text_legend(scale: Scale, width: int, palette: Palette) -> Text:
    if palette.colour:
        return cell_legend(scale, width, palette)
    key = Text()
    for style, share in zip(palette.weight[1:], MARK_SHARES, strict=True):
        key.append(f"≥{scale.tick(share * scale.limit).lstrip('+')}", style).append(" ")
    if scale.is_signed:
        key.append("negative", Style(strike=True)).append(" ")
    return _named(key, scale, palette)
