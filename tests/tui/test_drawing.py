"""Text drawn for the terminal."""

import math

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from glasschat.engine.steps import Candidate, Step
from glasschat.tui.drawing.charts import sparkline
from glasschat.tui.drawing.heat import text_legend
from glasschat.tui.drawing.internals.attention import weight_scale, weight_styles
from glasschat.tui.drawing.markdown import MarkdownStream
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.tokens import COLOURINGS, TokenFlow, flowing_label
from glasschat.tui.text import percent, safe, token_label


@given(st.binary(max_size=12), st.text())
def test_nothing_drawn_holds_a_control_character(piece, text):
    assert token_label(piece).isprintable()
    assert " " not in token_label(piece)
    stream = MarkdownStream(100, Palette())
    rows = stream.append(text) + stream.settled
    shown = safe(text) + "".join(segment.text for row in rows for segment in row)
    assert not any((ord(c) < 32 and c not in "\n\t") or 127 <= ord(c) < 160 for c in shown)


@given(st.lists(st.sampled_from([" a", "世界", "🙂", "\n", "\n  ", " word", " " + "long世" * 7])))
def test_tokens_flow_within_the_width_and_can_be_found_again(pieces):
    flow = TokenFlow(12, [flowing_label(piece.encode()) for piece in pieces])
    assert all(cell_len(line.plain) <= 12 for line in flow.lines(lambda _: ""))
    shown = "".join(line.plain for line in flow.lines(lambda _: ""))
    assert list(filter(str.isalnum, shown)) == list(filter(str.isalnum, "".join(pieces)))
    for token in range(len(pieces)):
        assert token in [flow.token_at(column, flow.row_of(token)) for column in range(12)]


def test_a_probability_is_never_rounded_to_certainty():
    assert [percent(p) for p in (0, 1e-9, 0.412, 0.99999, 1)] == [
        "0%",
        "<0.1%",
        "41.2%",
        ">99.9%",
        "100%",
    ]


@given(st.lists(st.floats(1e-7, 1), min_size=2, max_size=30), st.booleans())
def test_a_token_is_shaded_as_the_legend_says(weights, skip_first):
    palette = Palette(colour=False)
    styles = weight_styles(weights, palette, skip_first=skip_first)
    key = text_legend(weight_scale(weights, skip_first=skip_first), 80, palette)
    limits = [float(label.strip("≥%")) / 100 for label in key.plain.split()[:3]]
    assert min(limits) > 0
    for weight, style in list(zip(weights, styles, strict=True))[skip_first:]:
        if not any(math.isclose(weight, limit) for limit in limits):
            assert style == palette.weight[sum(weight >= limit for limit in limits)]


def test_a_number_that_was_not_computed_is_on_no_scale():
    unscored, palette = Step(Candidate(1, b"a", math.nan, 0), ()), Palette()
    assert not {colouring.style(unscored, palette) for colouring in COLOURINGS} & {
        *palette.surprise
    }
    assert sparkline([0, math.nan, 1], 3) == "▁ █"
