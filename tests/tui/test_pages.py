"""The frame and footer that the pages share, and the sampler's picture."""

import math

import pytest

from glasschat.engine.steps import Candidate, Step
from glasschat.tui.drawing.candidates import candidate_heading, candidate_row
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.key_hints import KeyHint, hint_line
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.sampler_effect import before_and_after
from glasschat.tui.keymap import Keymap
from glasschat.tui.screens.help import help_lines
from glasschat.tui.screens.page import Page
from tests.support.app import running

SHORT = {"max_tokens": 4, "seed": 1, "ban": ["<|im_end|>"]}
CAT = Candidate(1, b"cat", math.log(0.5), 1, 1.0)
DOG = Candidate(2, b"dog", math.log(0.25), 2, 0.0, "top-k")


def test_the_bars_before_and_after_are_on_one_scale():
    lines = before_and_after(Step(CAT, (CAT, DOG)), Canvas(61, 10, Palette()))
    cat, dog = (line.plain.split("│") for line in lines[-2:])
    assert [part.count("█") for part in (*cat, *dog)] == [10, 0, 20, 5, 0, 0]
    assert (cat[1].strip(), dog[2].strip()) == ("▶cat", "✗ top-k")


@pytest.mark.parametrize("sampled", [True, False])
def test_a_candidates_bar_starts_at_the_headings_zero(sampled):
    heading = candidate_heading(Palette(), width=50, sampled=sampled).plain
    row = candidate_row(CAT, 50, Palette(), chosen=True, sampled=sampled).plain
    assert heading.index("0") == row.index("▶")
    assert ("sampler" in heading) == sampled


def test_the_footer_fills_any_width_exactly():
    hints = [KeyHint("enter", "choose", "enter"), KeyHint("f2", "rename", "f2")]
    for width in range(1, 50):
        line, targets = hint_line(hints, [KeyHint("esc", "back", "escape")], width, Palette())
        assert line.cell_len == width <= len(targets)


def test_help_cuts_no_key_short():
    assert not any("…" in line.plain for line in help_lines(Keymap(), False, 77, Palette()))


async def test_a_click_in_the_footer_presses_the_key(folder):
    async with running(folder, size=(80, 24), **SHORT) as app:
        await app.press("ctrl+s")
        await app.click("f2 presets")
        await app.click("enter choose")
        await app.click("esc back")
        assert app.app.screen is app.app.main
        assert app.state.sampling.temperature == 0


async def test_every_page_shows_the_way_back_on_a_tiny_screen(folder):
    async with running(folder, size=(20, 5), **SHORT) as app:
        await app.send("the cat")
        await app.press("ctrl+r", "ctrl+t", "left")
        for key in ("ctrl+o", "ctrl+s", "ctrl+b", "ctrl+f", "ctrl+p", "f1", "slash", *"bdcwt"):
            await app.press(key)
            assert isinstance(app.app.screen, Page), key
            await app.sees("esc back")
            await app.press("escape")
