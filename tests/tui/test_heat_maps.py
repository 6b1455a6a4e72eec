"""A map says what its numbers say, at any size, with colour and without."""

import math

from hypothesis import given
from hypothesis import strategies as st

from glasschat.tui.drawing.canvas import Canvas, selected_by
from glasschat.tui.drawing.graphs import signed_column_chart
from glasschat.tui.drawing.heat import (
    GLYPH_SHARES,
    cell_legend,
    heat_glyph,
    heat_style,
    scale_for,
    signed,
)
from glasschat.tui.drawing.heat_map import Axis, HeatMap, heat_map_lines, numbered
from glasschat.tui.drawing.palette import Palette

VALUES = st.lists(st.floats(-50, 50).map(lambda value: round(value, 2)), min_size=1, max_size=30)
TOKENS = ["·the", "世界", "🙂", "<|im_start|>", "a"]


def grid(rows, columns, cursor, *, of_tokens=False):
    values = [[math.sin(row + 3 * column) for column in range(columns)] for row in range(rows)]
    tokens = Axis("key", [TOKENS[n % len(TOKENS)] for n in range(columns)], of_tokens=True)
    return HeatMap(
        values,
        numbered("head", range(rows)),
        tokens if of_tokens else numbered("layer", range(columns)),
        scale_for([1], "logits", is_signed=True),
        lambda row, column: f"{row},{column}",
        lambda row, column: {"head": row, "layer": column},
        cursor,
        number=signed,
    )


def clickable(lines):
    styles = (span.style for line in lines for span in line.spans if span.style)
    return {(f["head"], f["layer"]) for f in map(selected_by, styles) if f}


@given(
    st.tuples(st.integers(1, 40), st.integers(1, 90)),
    st.tuples(st.integers(20, 220), st.integers(10, 60)),
    st.booleans(),
    st.booleans(),
    st.randoms(),
)
def test_a_map_fits_its_canvas_with_the_cursor_in_view(shape, size, colour, of_tokens, random):
    row, column = cursor = tuple(map(random.randrange, shape))
    canvas = Canvas(*size, Palette(colour=colour))
    lines = heat_map_lines(grid(*shape, cursor, of_tokens=of_tokens), canvas)
    cells = [line for line in lines if clickable([line])]
    assert len(lines) <= canvas.height
    assert max(line.cell_len for line in lines[:-2]) <= canvas.width
    assert len({line.cell_len for line in cells}) == 1
    assert clickable(lines) & {cursor, (row - 1, column)}  # two rows may share a line
    assert any(line.plain.startswith(f"{row},{column}") for line in lines)


def test_a_map_fills_a_wide_screen_and_keeps_the_last_layers_on_a_narrow_one():
    lines = heat_map_lines(grid(12, 12, None), Canvas(200, 50, Palette()))
    assert (len(lines), lines[1].cell_len) == (50, 200)
    assert f"{math.sin(3):+.2f}" in lines[2].plain
    assert (0, 99) in clickable(heat_map_lines(grid(16, 100, None), Canvas(77, 18, Palette())))


@given(VALUES, st.booleans())
def test_colour_follows_sign_and_size_and_is_in_the_legend(values, dark):
    palette = Palette(dark, background_colour="#101010" if dark else "#f0f0f0")
    scale = scale_for(values, "", is_signed=True)
    neutral = heat_style(0, scale, palette).bgcolor.triplet

    def tint(value):
        shade = heat_style(value, scale, palette).bgcolor.triplet
        return (shade.blue - shade.red) - (neutral.blue - neutral.red)

    tints = [tint(value) for value in sorted(values)]
    assert tints == sorted(tints)
    assert tint(-scale.limit) < 0 < tint(scale.limit)
    ticks = [float(tick) for tick in cell_legend(scale, 80, palette).plain.split()]
    assert ticks[0] <= min(values) <= max(values) <= ticks[-1]


@given(VALUES)
def test_without_colour_a_glyph_stands_for_what_the_legend_says(values):
    scale = scale_for(values, "", is_signed=True)
    words = cell_legend(scale, 80, Palette(colour=False)).plain.split()[: 2 * len(GLYPH_SHARES)]
    limits = {
        glyphs: float(limit[1:]) for glyphs, limit in zip(words[::2], words[1::2], strict=True)
    }
    for value in values:
        reached = [glyphs for glyphs, limit in limits.items() if abs(value) >= limit]
        if not any(math.isclose(abs(value), limit) for limit in limits.values()):
            assert heat_glyph(value, scale) == (reached[-1][value < 0] if reached else "·")


def test_columns_rise_and_fall_from_zero_on_one_scale():
    rows = [line.plain for line in signed_column_chart([6, -3, 2], "", Canvas(37, 11, Palette()))]
    assert (rows[0].split()[0], rows[6].split()[0], rows[9].split()[0]) == ("6", "0", "-3")
    filled = [[n for n, row in enumerate(rows) if row[x : x + 1] == "█"] for x in (8, 18, 28)]
    assert filled == [[0, 1, 2, 3, 4, 5], [7, 8, 9], [4, 5]]
