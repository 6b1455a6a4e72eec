"""How the screens look. The numbers come from a seeded tiny model."""

from contextlib import closing

import pytest

from tests.support.app import Driver, make_app

SCREENS = {
    "welcome": ["slash"],
    "chat": [],
    "step": ["ctrl+t", "left", "left"],
    "sampler": ["ctrl+t", "ctrl+s"],
    "attention": ["f3"],
}


@pytest.mark.parametrize("size", [(80, 24), (160, 48)], ids=["80x24", "160x48"])
@pytest.mark.parametrize("screen", SCREENS)
def test_snapshot(snap_compare, folder, home, screen, size):
    (home / "settings.toml").write_text(f'theme = "glass-{"dark" if size[0] == 80 else "light"}"')

    async def prepare(pilot):
        app = Driver(pilot)
        await app.settle()
        if screen != "welcome":
            await app.send("the cat sat on a mat")
        app.state.speed = None
        app.state.notifier.changed()
        await app.press(*SCREENS[screen])
        if hasattr(app.app.focused, "cursor_blink"):
            app.app.focused.cursor_blink = False

    app = make_app(folder, seed=1, max_tokens=16, regex="([a-z]{2,6} ){99}", backend="cpu")
    with closing(app.session.storage):
        assert snap_compare(app, terminal_size=size, run_before=prepare)
