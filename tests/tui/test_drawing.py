"""Text drawn for the terminal."""

import inspect
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from glasschat.tui.drawing.markdown import MarkdownStream
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.text import percent, safe, token_label
from glasschat.tui.drawing.tokens import TokenFlow, flowing_label

REPLY = (
    "# Title\n\nRoses are *red*,\nviolets <b>blue</b>.\n\n```python\n"
    + inspect.getsource(textwrap.dedent)
    + "```\n\n"
    + "".join(f"{n}. item number {n}, which runs on for a while\n" for n in range(10, 40))
    + "\n| a | b |\n|---|---|\n| 1 | 2 |\n\nThe end."
)


def drawn(pieces):
    stream, tail = MarkdownStream(100, Palette()), []
    for piece in pieces:
        tail = stream.append(piece)
    return stream.settled + tail


@pytest.mark.parametrize("size", [3, 50, 400])
def test_streamed_markdown_reads_as_if_drawn_at_once(size):
    whole, streamed = (
        ["".join(s.text for s in line).rstrip() for line in drawn(pieces)]
        for pieces in ([REPLY], [REPLY[at : at + size] for at in range(0, len(REPLY), size)])
    )
    assert streamed == whole
    assert whole[:4] == ["Title", "", "Roses are red,", "violets <b>blue</b>."]


def test_code_without_a_fence_keeps_its_indentation():
    code = ["def f(s):", "    if s:", "        return 1"]
    lines = drawn(["\n".join(code)])
    assert ["".join(s.text for s in line).rstrip() for line in lines] == code


def test_code_is_highlighted():
    (line,) = drawn(["```python\ndef f(): return 1\n```"])
    assert len({segment.style.color for segment in line if segment.text.strip()}) > 2


@given(st.binary(max_size=12), st.text())
def test_nothing_drawn_holds_a_control_character(piece, text):
    assert token_label(piece).isprintable()
    assert " " not in token_label(piece)
    shown = safe(text) + "".join(segment.text for line in drawn([text]) for segment in line)
    assert not any((ord(c) < 32 and c not in "\n\t") or 127 <= ord(c) < 160 for c in shown)


@given(st.lists(st.sampled_from([" a", "世界", "🙂", "\n", "\n  ", " word"])))
def test_tokens_flow_within_the_width_and_can_be_found_again(pieces):
    flow = TokenFlow(12, [flowing_label(piece.encode()) for piece in pieces])
    assert all(cell_len(line.plain) <= 12 for line in flow.lines(lambda _: ""))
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
