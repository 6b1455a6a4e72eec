"""The words that a model was unsure of: which they are, and where they are marked and listed."""

import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from glasschat.engine.steps import Candidate, Step
from glasschat.engine.text.stream import TextStream
from glasschat.tui.conversations import unsure
from glasschat.tui.conversations.tree import Node
from glasschat.tui.conversations.unsure import unsure_words
from glasschat.tui.drawing.message.parts import Appearance
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.unsure import unsure_rows
from glasschat.tui.widgets.message_view import MessageView, TokenTarget
from tests.support.replies import replies

RIVALS = (Candidate(7, b" rival", math.log(0.6), 1), Candidate(8, "世".encode(), math.log(0.2), 2))


def steps_of(*tokens, **stream_options):
    """A token is its text or bytes, with its probability if that is not 90%."""
    stream = TextStream(**stream_options)
    steps = []
    for token in tokens:
        piece, probability = token if isinstance(token, tuple) else (token, 0.9)
        piece = piece.encode() if isinstance(piece, str) else piece
        chosen = Candidate(1, piece, math.log(probability), 3)
        steps.append(Step(chosen, RIVALS, entropy=1.0, text=stream.push(piece)))
    return steps


def words_of(steps):
    text = "".join(step.text for step in steps)
    return [(word.index, text[word.start : word.stop]) for word in unsure_words(steps)]


def view_of(steps, width, *, known=True, **appearance):
    node = Node("assistant")
    node.extend(steps)
    view = MessageView(node)
    view.update(Appearance(width, Palette(), **appearance), steps if known else [])
    return view


def lines_of(view):
    return [view.strip(row).text for row in range(len(view))]


def underlined(view):
    segments = (segment for row in range(len(view)) for segment in view.strip(row))
    return "".join(s.text for s in segments if s.style and s.style.underline)


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (["The", (" E", 0.1), ("iff", 0.01), "el", (" top", 0.19)], [(2, "Eiffel"), (4, "top")]),
        (["a", (" b", 0.21), (",", 0.01), ("\n\n", 0.01), (" **", 0.01), (" 🙂", 0.01)], []),
        (["don", ("'t", 0.1), " 3", ".", ("14", 0.05), "."], [(4, "3.14"), (1, "don't")]),
        (["don", ("'", 0.1), "t"], []),
        (["你好", ("世界", 0.1), "和平"], [(1, "世界")]),
        (["你", (b"\xe4\xb8", 0.1), (b"\x96", 0.15), "界"], [(1, "世")]),
        (["un", " caf", (b"\xc3", 0.1), b"\xa9", " noir"], [(2, "café")]),
        (["नम", ("स्", 0.1), "ते", " जी"], [(1, "नमस्ते")]),
        ([b"\xff", " a", (" word", 0.1), " b"], [(2, "word")]),
        (["<think>", ("Hm", 0.01), "</think>", ("Yes", 0.1)], [(3, "Yes")]),
    ],
)  # fmt: skip
def test_whole_words_are_found_least_certain_first(tokens, expected):
    assert words_of(steps_of(*tokens)) == expected


def test_text_that_was_held_back_or_dropped_moves_no_word():
    steps = steps_of(" At", " the", (" very", 0.1), " top", stops=["the very end"])
    assert [step.text for step in steps][2] == ""
    assert words_of(steps) == [(2, "very")]
    assert words_of(steps_of(" a", (" b", 0.1), " c", drop_first_space=True)) == [(1, "b")]


def test_only_the_models_own_known_choices_count():
    (step,) = steps_of(("word", 0.1))
    assert unsure_words([step])[0].probability == pytest.approx(0.1)
    unknown = step._replace(chosen=step.chosen._replace(logprob=math.nan))
    for other in (step._replace(forced=True), step._replace(ends=True), unknown):
        assert unsure_words([other]) == []


def test_only_the_least_certain_word_in_fifteen_is_kept():
    steps = steps_of(*((" word", 0.1 / (n + 1)) for n in range(90)))
    assert [word.index for word in unsure_words(steps)] == [89, 88, 87, 86, 85, 84]
    assert len(unsure_words(steps[:10])) == 3


@settings(max_examples=150)
@given(replies(" ZZ ", "**ZZ**", "\tZZ|"), st.integers(8, 90), st.randoms(use_true_random=False))
def test_marks_change_no_text_and_fall_on_the_right_occurrence(text, width, random):
    """The reference is the same reply with the chosen occurrences spelled differently."""
    pieces = [piece for piece in re.split(r"((?<![^ *\t])ZZ(?![^ *|]))", text) if piece]
    places = [index for index, piece in enumerate(pieces) if piece == "ZZ"]
    doubted = random.sample(places, min(len(places), unsure.MARKS_IN_A_SHORT_REPLY))
    spelling = dict(zip(doubted, ("JJ", "KK", "QQ"), strict=False))
    steps = steps_of(*((p, 0.1 if n in doubted else 0.9) for n, p in enumerate(pieces)))
    view = view_of(steps, width)
    assert lines_of(view) == lines_of(view_of(steps, width, known=False))

    respelled = steps_of(*(spelling.get(n, piece) for n, piece in enumerate(pieces)))
    reference = lines_of(view_of(respelled, width))
    for index, letters in spelling.items():
        expected = {
            (cell_len(line[:at]), row)
            for row, line in enumerate(reference)
            for at, letter in enumerate(line)
            if letter == letters[0]
        }
        cells = ((column, row) for row in range(len(view)) for column in range(width))
        found = {cell for cell in cells if view.target_at(*cell) == TokenTarget(index)}
        if any(re.search(r"```|~~~|-\|-", line) for line in text.split("\n")):
            # An info string has no marks, nor has a header where a table repeats it.
            assert {row for _, row in found} <= {row for _, row in expected}
        else:
            assert {row for _, row in found} == {row for _, row in expected}
        if not re.search("[\u200d\ufe0f]", text):
            assert found <= expected


@pytest.mark.parametrize(
    "template",
    [
        "so so {} so",
        "so **so *{}* so** `so`",
        "## so {} so",
        "- so\n  1. so\t{}",
        "> so \x85 {}",
        "| so | {} |\n|-|-|\n| so | so |",
        "| so | so |\n|-|-|\n| so | so {} |",
        "```python\nso = so + {}\n```",
        "<think>so</think>so {}",
        "so " * 1500 + "{} so",
    ],
    ids=range(10),
)
@pytest.mark.parametrize("width", [7, 60])
def test_a_word_is_marked_in_every_kind_of_block(template, width):
    before, after = template.split("{}")
    steps = steps_of(before, ("ZZ", 0.1), after)
    assert underlined(view_of(steps, width)) == "ZZ"
    assert underlined(view_of(steps, width, live=True)) == ""


@pytest.mark.parametrize(("width", "rows"), [(36, 20), (52, 44), (78, 5), (36, 12), (9, 1)])
def test_the_list_fits_and_leads_to_its_tokens(width, rows):
    tokens = [" E", ("iff", 0.01), "el", *((f" 世界{n}" * 9, 0.1) for n in range(40))]
    steps = steps_of(*tokens)
    words = unsure_words(steps)
    lines = unsure_rows(steps, words, width, rows, Palette())
    assert 0 < len(lines) <= rows
    assert all(line.cell_len <= width for line, _ in lines)
    listed = list(dict.fromkeys(token for _, token in lines if token is not None))
    assert listed == [word.index for word in words[: len(listed)]]
    if rows > 1:
        first = " ".join(line.plain for line, token in lines if token == 1)
        assert re.search(r"E\[iff\]el .* 1\.0% .*rival .*60\.0% .*世 .*20\.0%", first)
        assert "model's" in lines[0][0].plain
