"""The live screen of `glasschat train`."""

import re
from threading import Event

import pytest

from glasschat.engine.training.reports import Baseline, Checkup, Showcase, TokenOdds, Update
from glasschat.tui.drawing.canvas import Canvas
from glasschat.tui.drawing.loss_chart import loss_chart
from glasschat.tui.drawing.palette import Palette
from glasschat.tui.drawing.training import MOST_POINTS, RunView, screen_lines
from glasschat.tui.screens.training import TrainingApp
from glasschat.tui.settings import Settings
from glasschat.tui.widgets.lines import Drawing
from tests.support import tiny
from tests.support.terminal import Terminal

HOSTILE = "[red]猫\x1b[2J"


def odds(probability):
    return (TokenOdds(b" cat", probability, b" dog"), TokenOdds(HOSTILE.encode(), 1, b"\xff")) * 8


def new_view(steps=100, held_out_loss=6.0):
    showcase = Showcase(HOSTILE * 40, "cat", held_out=held_out_loss is not None)
    return RunView(HOSTILE, steps, showcase, Baseline(held_out_loss, "noise", odds(0.01)), [])


def update(step, checkup=None):
    return Update(step, 6 - step / 25_000, (0.5, 1.0, 2.0), odds(0.75), checkup)


@pytest.mark.parametrize(("width", "height"), [(78, 23), (160, 47)])
@pytest.mark.parametrize("held_out_loss", [3.25, None])
def test_all_four_panels_fit_and_outside_text_stays_text(width, height, held_out_loss):
    view = new_view(held_out_loss=held_out_loss)
    view.add(update(50, Checkup(50, 4.0, held_out_loss, "words " * 90)))
    lines = screen_lines(view, "", Canvas(width, height, Palette()))
    assert len(lines) <= height
    assert max(line.cell_len for line in lines) <= width
    text = "\n".join(line.plain for line in lines)
    for shown in ("step 50 of 100", "layer", "2 ┤", "at step 50", "words", "[red]猫␛[2J"):
        assert shown in text
    assert re.search(r"·cat +1\.0% +75\.0% │█", text)
    assert ("held-out 3.25" in text) == (held_out_loss is not None)


def test_the_curves_lie_where_the_axes_say():
    lines = loss_chart([(0, 4), (100, 1)], [(50, 4), (100, 2.5)], 100, Canvas(28, 9, Palette()))
    rows = [line.plain for line in lines]
    assert [rows[n][:5].strip() for n in (0, 3, 6)] == ["4.0", "2.5", "1.0"]
    assert rows[0].index("o") == rows[-1].index("50")
    assert rows[3].index("o") == len(rows[6]) - 1 == rows[-2].rindex("┬")
    assert rows[0][7] != " "


def test_a_long_runs_curve_keeps_its_whole_length_in_few_points():
    view = new_view(10_000)
    for step in range(1, 10_001):
        view.add(update(step))
    steps = [step for step, _ in view.losses]
    assert len(steps) <= MOST_POINTS
    assert (steps[0] < 20, view.step) == (True, 10_000)


async def test_it_takes_the_theme_and_the_quit_key_and_waits_for_the_save():
    interrupted = Event()
    app = TrainingApp(new_view(), interrupted, Settings(theme="glass-light", keys={"quit": "f9"}))
    async with app.run_test(size=(80, 24)) as pilot:
        app.updates.put(update(1))
        app.catch_up()
        await pilot.press("f9")
        drawing = app.query_one(Drawing)
        assert not drawing.palette.dark
        assert len(drawing.lines) == 24
        assert "step 1 of 100" in drawing.lines[0].plain
        assert "saving" in drawing.lines[1].plain
        assert interrupted.is_set()
        assert app.is_running


def test_ctrl_c_in_a_terminal_saves_and_leaves_the_summary(tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text(tiny.PROSE)
    flags = "--steps 1000000 --vocab-size 260 --width 32 --layers 2 --context 8 --threads 1"
    with Terminal("train", corpus, "-o", tmp_path / "m", *flags.split(), size=(80, 40)) as terminal:
        terminal.wait_for("s a step")
        terminal.send("\x03")
        terminal.wait_for("Run the same command to resume")
        assert terminal.status() == 130
        assert terminal.restored
        assert b"Before and after" in terminal.output.rpartition(b"\x1b[?1049l")[2]
    assert (tmp_path / "m" / "model.safetensors").exists()
