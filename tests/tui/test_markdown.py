"""Formatting may restyle a reply, and never changes what it says."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from glasschat.engine.steps import ToolCall
from glasschat.engine.text.thought_split import split_thought
from glasschat.tui.conversations.tree import Node
from glasschat.tui.drawing import markdown
from glasschat.tui.drawing.markdown import MarkdownStream
from glasschat.tui.drawing.message.parts import Appearance
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.markup.lines import code_blocks
from glasschat.tui.widgets.message_view import MessageView
from tests.support.replies import AS_WRITTEN, ORDINARY, replies

LONG = [
    "word *and* 2*3 " * 700,
    "9" * 7000,
    "```python\n" + "x = [1, 2] + " * 600 + "\ny\n```",
    "| a | b |\n|-|-|\n" + "".join(f"| {n} | x{n} |\n" for n in range(150)),
    "| a | b |\n|-|-|\n| " + "cell " * 900 + "| end |\n| 1 | 2 |",
]


def drawn(text, width=100, size=None):
    stream = MarkdownStream(width, Palette())
    size = size or len(text)
    for at in range(0, len(text), size):
        tail = stream.append(text[at : at + size])
    return stream.settled + tail


def shown(text, width=100):
    return ["".join(segment.text for segment in row).rstrip() for row in drawn(text, width)]


def on_screen(node, width=40, **look):
    """Cropped, as the transcript does."""
    view = MessageView(node)
    view.update(Appearance(width, Palette(), **look), [])
    return [view.strip(row).crop(view.margin, width).text.rstrip() for row in range(len(view) - 1)]


def letters(text):
    return "".join(filter(str.isalnum, text))


def check_nothing_is_lost(text, width, size):
    rows = drawn(text, width)
    assert drawn(text, width, size) == rows
    assert all(sum(cell_len(segment.text) for segment in row) <= width for row in rows)
    screen = letters("".join(segment.text for row in rows for segment in row))
    if "|" not in text:
        assert screen == letters(text)
    for letter in set(letters(text)):  # a table wraps cell by cell, and may repeat its header
        assert screen.count(letter) >= text.count(letter)


@settings(max_examples=300)
@given(replies(), st.integers(2, 12) | st.integers(2, 120), st.integers(1, 40))
@example(ORDINARY, 38, 7)
def test_every_letter_and_digit_is_drawn_at_any_width_whole_or_in_pieces(text, width, size):
    check_nothing_is_lost(text, width, size)


@pytest.mark.parametrize("text", LONG, ids=range(len(LONG)))
def test_nothing_is_lost_where_a_long_line_or_block_is_cut(text):
    check_nothing_is_lost(text, 37, 271)


@given(replies(), st.integers(2, 60), st.booleans())
def test_the_cursor_covers_nothing_and_is_in_sight(text, width, raw):
    node = Node("assistant", text)
    live = "".join(on_screen(node, width, live=True, raw=raw)[1:])
    assert letters(live) == letters("".join(on_screen(node, width, raw=raw)[1:]))
    assert raw or live.endswith("▌")


@pytest.mark.parametrize(
    "text",
    [
        *AS_WRITTEN,
        "~~not~~ this",
        "[docs](https://example.org 'Title')",
        "1. a\n1. b\n1. c\n\n1984. A year",
        "  12\n- 5\n+ 3\n* 2\n----\n20",
        "- old line\n+ new line",
        "* * * * * run",
        "# Add them\nx = 1\n\n### part ###",
        "def f(s):\n    if s:\n        return `a` *and* b",
        "$$\na *and* b\n* cos x\n$$",
        "/**\n * Adds them.\n */",
        "x = a + b\n    ~~^~~\nError",
        "".join(f"{'  ' * depth}- level {depth}\n" for depth in range(12)) + "\nAfter",
    ],
)
def test_formulas_and_code_read_as_written(text):
    assert shown(text) == text.split("\n")


def test_ordinary_markup_becomes_style():
    (row,) = drawn("**Note:** a *small* `2*3*4`, ***both*** and 这是**重点**了")
    styles = {segment.text: segment.style for segment in row}
    assert "".join(segment.text for segment in row) == "Note: a small 2*3*4, both and 这是重点了"
    assert [text for text, style in styles.items() if style.bold] == ["Note:", "both", "重点"]
    assert [text for text, style in styles.items() if style.italic] == ["small", "both"]
    assert styles["2*3*4"] == Palette().accent


def test_ordinary_blocks_are_laid_out():
    text = (
        "# Title\n\n## Part\n* an item that has to wrap\n  1. Run\n     ```sh -x\n     ls\n     ```"
    )
    assert shown(text + "\n> some quoted words that wrap\n\n---", 20) == [
        "Title",
        "",
        "Part",
        "• an item that has",
        "  to wrap",
        "  1. Run",
        "      sh -x",
        "      ls",
        "▎ some quoted words",
        "▎ that wrap",
        "",
        "─" * 20,
    ]


def test_code_is_highlighted():
    _, row = drawn("```python\ndef f(): return 1\n```")
    assert len({segment.style.color for segment in row if segment.text.strip()}) > 2


def test_a_table_keeps_its_pipes_and_excess_cells():
    assert shown("| a | b |\n|--|--:|\n| `a|b` | P(A|B) |\n| 1 | 2 | 3 |") == [
        "a         b",
        "───  ──────",
        "a|b  P(A|B)",
        "1     2 | 3",
    ]


def test_a_wide_table_wraps_and_then_stacks_before_it_breaks_a_number():
    table = "| n | note |\n|-|-|\n| 1234567890 | rather long words |"
    assert shown(table, 24)[2:] == ["1234567890  rather long", "            words"]
    assert shown(table, 17) == ["n: 1234567890", "note: rather long", "  words"]


@pytest.mark.parametrize(
    "unit", ["word ", "x", "line\n", "- item\n", "```py\nx\n", "|a|b|\n|-|-|\n", "|1|2|\n", "> "]
)
def test_streaming_redraws_only_the_end(unit, monkeypatch):
    stream = MarkdownStream(80, Palette())
    stream.append("|a|b|\n|-|-|\n" + unit * (30_000 // len(unit)))
    sizes, draw = [], markdown._draw

    def counted(block, *look):
        sizes.extend(len(line.margin + line.text) for line in block)
        return draw(block, *look)

    monkeypatch.setattr(markdown, "_draw", counted)
    stream.append(unit)
    assert 0 < sum(sizes) < 7000


def test_code_is_copied_as_it_was_written():
    text = (
        "1. Run\n   ```make\n   all:\n   \tcc *.c\n   ```\n\nOr\n\n    a\n\n      b\n\n> ```\n> c"
    )
    assert code_blocks(text) == [("make", "all:\n\tcc *.c\n"), ("", "a\n\n  b\n"), ("", "c\n")]


@pytest.mark.parametrize(
    ("text", "thought", "answer"),
    [
        ("I add first.</think>Answer", "I add first.", "Answer"),
        ("Add.\n</think>\n\nUse `</think>`", "Add.", "\n\nUse `</think>`"),
        ('Say "hi"</think>"Hi"', 'Say "hi"', '"Hi"'),
        ("Not `</think>` yet. </think> Now", "Not `</think>` yet.", " Now"),
        ("<think>Still going", "Still going", ""),
        ("<think>Split at `</think>`.</think>So", "Split at `</think>`.", "So"),
        ("<think>\n```\nopen fence</think>So", "```\nopen fence", "So"),
    ],
)
def test_a_thought_is_told_from_its_answer(text, thought, answer):
    assert split_thought(text) == (thought, answer)


@pytest.mark.parametrize(
    "text",
    [
        "It ends with `</think>`, like so.",
        "Like this:\n```xml\n</think>\n```\nDone.",
        "Like this:\n\n    </think>\n\nDone.",
        'text.split("</think>")[1]',
        'The tag "</think>" ends it.',
        "Close it with </think> and answer.",
        "A thought looks like <think>Hm.</think>Answer",
        "<think> is the tag that opens a thought.",
    ],
)
def test_a_mention_of_the_tag_hides_nothing(text):
    assert split_thought(text) == (None, text)


def test_imported_reasoning_calls_and_results_are_drawn():
    call = ToolCall("add", '{"a": "2*3*4"}')
    node = Node("assistant", "Adding.", reasoning="I should add.", tool_calls=(call,))
    after = ["Adding.", '→ add({"a": "2*3*4"})']
    assert on_screen(node)[1:] == ["▸ Thinking, 3 words · f6 unfolds", *after]
    assert on_screen(node, unfolded=True)[2:] == ["I should add.", "", *after]
    assert on_screen(Node("tool", "**24**", name="add")) == ["Tool: add", "**24**"]


def test_the_middle_of_a_long_message_is_shown_or_can_be_unfolded():
    text = "a " * 2000 + "MIDDLE " + "b " * 2000
    assert "MIDDLE" in "".join(on_screen(Node("assistant", text), raw=True))
    assert "▸ 4,007 more characters · f6 unfolds" in on_screen(Node("user", text))
    assert "MIDDLE" in "".join(on_screen(Node("user", text), unfolded=True))
