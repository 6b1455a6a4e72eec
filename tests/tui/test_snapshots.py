"""How the screens look. The numbers come from a seeded tiny model."""

import re

import pytest
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from glasschat.tui.drawing.walk.stops import STOPS
from tests.support.app import running

SCREENS = {
    "welcome": ["slash"],
    "chat": [],
    "step": ["ctrl+t", "left", "left"],
    "sampler": ["ctrl+t", "ctrl+s"],
    "why": ["f3"],
    "attention": ["f3", "2"],
    "sweep": ["f3", "s", "left"],
}


class Svg(SingleFileSnapshotExtension):
    file_extension = "svg"
    _write_mode = WriteMode.TEXT


async def picture_of(app):
    if hasattr(app.app.focused, "cursor_blink"):
        app.app.focused.cursor_blink = False
    await app.pilot.wait_for_scheduled_animations()
    await app.pilot.pause()
    svg = app.app.export_screenshot(simplify=True)
    return re.sub(r"\bterminal-\d+-", "terminal-", svg)  # the number differs with every change


@pytest.mark.parametrize("size", [(80, 24), (160, 48)], ids=["80x24", "160x48"])
@pytest.mark.parametrize("screen", SCREENS)
async def test_snapshot(snapshot, folder, home, screen, size):
    (home / "settings.toml").write_text(f'theme = "glass-{"dark" if size[0] == 80 else "light"}"')
    flags = {"seed": 1, "max_tokens": 16, "regex": "([a-z]{2,6} ){99}", "backend": "cpu"}
    async with running(folder, size, **flags) as app:
        if screen != "welcome":
            await app.send("the cat sat on a mat")
        app.state.speed = None
        app.state.notifier.changed()
        await app.press(*SCREENS[screen])
        assert await picture_of(app) == snapshot(extension_class=Svg)


@pytest.mark.parametrize("size", [(80, 24), (160, 48)], ids=["80x24", "160x48"])
@pytest.mark.parametrize(
    "stop", ["the model", "causal mask", "softmax"], ids=["model", "mask", "softmax"]
)
async def test_tour_snapshot(snapshot, folder, stop, size):
    launch = {"tour": "the cat sat on the blue table"}
    async with running(folder, size, launch, backend="cpu") as app:
        await app.sees("We follow")
        app.burst(*["space"] * [each.name for each in STOPS].index(stop))
        await app.settle()
        assert await picture_of(app) == snapshot(extension_class=Svg)
