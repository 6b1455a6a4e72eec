"""Charts say what their numbers say."""

import math
from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.graphs import Bar, bar_chart, dot_chart
from glasschat.tui.drawing.internals.lens import lens_charts
from glasschat.tui.drawing.palette import Palette

VALUES = st.floats(-500, 500).map(lambda value: round(value, 2))


@given(st.lists(VALUES, min_size=1, max_size=8), st.integers(60, 200))
def test_a_bar_ends_where_the_scale_has_its_value(values, width):
    bars = [Bar(value, "", "x") for value in values]
    labels, axis, *rows = (line.plain for line in bar_chart(bars, Canvas(width, 0, Palette())))
    ticks = [0.0, *map(float, labels.split())]
    zero = axis.index("┼")
    far = max(ticks, key=abs)
    cells = len(axis) - 1 - zero if far > 0 else len(axis) - len(axis.lstrip()) - zero
    for value, row in zip(values, rows, strict=True):
        left, right = row.split("│")
        drawn = right.count("█") - left.count("█")
        assert len(left) == zero
        assert abs(drawn - (value / far * cells if far else 0)) <= 1.5
        assert len(row) <= width
        assert row.endswith("x")


def test_a_higher_score_lies_further_right_and_a_masked_one_nowhere():
    bars = [Bar(value, "", "x") for value in (-76, -78, -79.5, -math.inf)]
    labels, axis, *rows = (line.plain for line in dot_chart(bars, Canvas(80, 0, Palette())))
    assert labels.split() == ["-80", "-78", "-76"]
    assert [row.find("●") for row in rows[:2]] == [axis.rindex("┴"), axis.index("┴")]
    assert "●" not in rows[-1]


def test_the_lens_charts_rise_with_probability_and_rank():
    lens = SimpleNamespace(
        logprobs=np.log([[0.1], [0.4]]), ranks=np.array([[100], [1]]), against=None
    )
    rows = [line.plain for line in lens_charts(lens, Canvas(80, 15, Palette()))]
    assert rows[1].replace("█", "").split() == ["40%", "┤", "1", "┤"]
    heights = [sum(row[column : column + 1] == "█" for row in rows) for column in (8, 24, 49, 65)]
    assert heights == [3, 12, 4, 12]  # of 12 rows, which span ranks 1 to 1000
