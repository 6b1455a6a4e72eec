"""One message's rows: what they say, what a click on them means, and when they change."""

import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.color import Color
from rich.console import Console
from textual.theme import BUILTIN_THEMES

from glasschat.engine.sampling.settings import Sampling
from glasschat.engine.steps import Candidate, Step
from glasschat.tui.conversations.attachments import Attachment, Draft
from glasschat.tui.conversations.tree import Conversation, Node
from glasschat.tui.drawing import candidates, plain
from glasschat.tui.drawing.message.parts import Appearance
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.keymap import Keymap
from glasschat.tui.themes import THEMES, palette_of
from glasschat.tui.widgets.message_view import BranchTarget, FoldTarget, MessageView, TokenTarget
from tests.support.replies import replies


def step(text):
    return Step(Candidate(1, text.encode(), math.log(0.9), 1), (), text=text)


def strips(view, width=60, **appearance):
    view.update(Appearance(width, Palette(), **appearance), view.node.steps)
    return [view.strip(row) for row in range(len(view))]


def lines(view, **appearance):
    return [strip.text.rstrip() for strip in strips(view, **appearance)]


def changed(before, after):
    return [
        row for row, (old, new) in enumerate(zip(before, after, strict=False)) if old is not new
    ]


def long_reply():
    node = Node("assistant")
    node.extend([step(f" word{n}") for n in range(200)])
    return MessageView(node)


@pytest.mark.parametrize("mode", [{}, {"raw": True}, {"colouring": 0}])
def test_a_new_token_replaces_only_the_row_that_it_joins(mode):
    view = long_reply()
    before = strips(view, live=True, **mode)
    view.node.extend([step("s")])
    assert changed(before, strips(view, live=True, **mode)) == [len(before) - 2]


def test_a_cursor_move_replaces_two_rows_and_a_click_finds_the_token():
    view = long_reply()
    look = {"colouring": 0, "new_model": "other"}
    before = strips(view, cursor=3, **look)
    after = strips(view, cursor=150, **look)
    row = view.row_of(150)
    assert changed(before, after) == [view.row_of(3), row]
    assert view.target_at(after[row].text.index("word150"), row) == TokenTarget(150)
    assert "model changed to other" in after[0].text


@given(replies("<think>", "</think>", "\n</think>\n"), st.integers(1, 30), st.booleans())
def test_a_streamed_reply_ends_as_one_drawn_at_once(text, size, raw):
    view = MessageView(Node("assistant"))
    for at in range(0, len(text), size):
        view.node.extend([step(text[at : at + size])])
        strips(view, live=True, unfolded=True, raw=raw)
    fresh = MessageView(view.node)
    assert lines(view, unfolded=True, raw=raw) == lines(fresh, unfolded=True, raw=raw)


def test_the_arrows_of_a_fork_can_be_clicked_and_the_active_one_stands_out():
    chat = Conversation()
    view = MessageView(chat.add(chat.root, Node("user", "a")))
    strips(view)
    assert view.target_at(57, 0) is None
    chat.add(chat.root, Node("user", "b"))
    header = strips(view)[0]
    for arrow, offset in (("‹", -1), ("›", 1)):
        column = header.text.index(arrow)
        assert {view.target_at(column + miss, 0) for miss in (-1, 0, 1)} == {BranchTarget(offset)}
    assert view.target_at(3, 0) is None
    assert not any(segment.style.reverse for segment in header)
    assert any(segment.style.reverse for segment in strips(view, active_fork=True)[0])


def test_attachments_are_folded_and_hints_name_the_keys_in_force():
    draft = Draft("Sum up", (Attachment("a.txt", "one\ntwo", 1200), Attachment("b\x1b", "three")))
    view = MessageView(Node("user", draft.message, attached=draft.parts))
    keymap = Keymap({"thoughts": "ctrl+u", "continue_reply": "ctrl+k"})
    assert lines(view, keymap=keymap) == [
        "┃ You",
        "┃ ▸ a.txt · 1,200 tokens · ctrl+u unfolds",
        "┃ ▸ b␛ · 5 characters · ctrl+u unfolds",
        "┃ Sum up",
        "",
    ]
    assert [view.target_at(9, row) for row in (1, 2, 3)] == [FoldTarget(), FoldTarget(), None]
    assert {"┃ one", "┃ two", "┃ three", "┃ Sum up"} < set(lines(view, unfolded=True))
    stopped = MessageView(Node("assistant", "Well", sampling=Sampling()))
    assert "  stopped · ctrl+k continues" in lines(stopped, keymap=keymap, last=True)


@given(replies("\x1b", "Привет", "x" * 50), st.integers(2, 50))
def test_a_huge_text_loses_nothing_and_fits(text, width):
    rows = plain.HugeText(text, width, None)
    shown = [rows[row][0].text for row in range(len(rows))]
    assert all(cell_len(row) <= width and "\x1b" not in row for row in shown)
    assert re.findall(r"\w", "".join(shown)) == re.findall(r"\w", text)


@pytest.mark.parametrize("width", [36, 44, 52, 78])
@pytest.mark.parametrize("token", ["a", "世界", "🙂" * 40])
@pytest.mark.parametrize("probability", [0.25, 0.5, 1])
def test_a_bar_begins_under_its_token_and_is_as_long_as_its_probability(width, token, probability):
    candidate = Candidate(1, token.encode(), math.log(probability), 12, 0, "top-p")
    row = candidates.candidate_row(candidate, width, Palette(), chosen=True)
    assert re.match(rf"  12 +{probability * 100:.0f}(\.0)?%   top-p ▶{token[0]}", row.plain)
    assert row.cell_len <= candidates.candidate_heading(Palette(), width=width).cell_len == width
    shaded = (s for s in row.render(Console()) if s.style and s.style.bgcolor)
    assert abs(sum(s.cell_length for s in shaded) - probability * (width - 20)) <= 1


def luminance(colour):
    parts = (((part + 0.055) / 1.055) ** 2.4 for part in colour.get_truecolor().normalized)
    return sum(weight * part for weight, part in zip((0.2126, 0.7152, 0.0722), parts, strict=True))


@pytest.mark.parametrize("theme", [*THEMES, *BUILTIN_THEMES.values()], ids=lambda theme: theme.name)
def test_text_stands_out_in_every_theme(theme):
    palette = palette_of(theme)
    for style in (palette.accent, palette.muted, palette.unsure):
        for paper in (Color.parse(palette.background_colour), palette.band.bgcolor):
            darker, lighter = sorted((luminance(style.color), luminance(paper)))
            assert style.color.is_system_defined or (lighter + 0.05) / (darker + 0.05) >= 4.5
