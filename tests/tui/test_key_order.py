"""Keys act in the order that they were pressed, and no speed of pressing them does harm."""

import asyncio
import random
from functools import partial
from itertools import pairwise
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from glasschat.tui.keymap import ACTIONS
from tests.support.app import WORDY, keys_of, running
from tests.support.engine import InProcessEngine

EDITING = ["backspace", "delete", "left", "right", "up", "down", "home", "end", "ctrl+j", "tab"]
# Quitting ends the run, and the rest reach outside the app.
LEFT_OUT = ("quit", "interrupt", "outside_editor", "models", "export", "save_file")
BY_THE_CLOCK = ("play", "samples", "samples_here")  # what they offer grows as one watches
ACTION_KEYS = [
    key
    for name, action in ACTIONS.items()
    for key in action.keys.split(",")
    if key and name not in LEFT_OUT + BY_THE_CLOCK
]
PHRASES = [
    *("the cat\r", "a\r", "\r", "\r", "/new\r", "/set top-k 3\r", "/re\r", "/te\t", "/raw\r"),
    *("\x14", "\x14  2", "\x14\x1b[D\x1b[D3", "\x14tdog\r", "\x14/do\r", "\x14b\x1b[A\r"),
    *("\x0fcat\r", "\x0f\x04", "\x10new\r", "\x13\x1b[B5", "\x02Be brief", "\x06no\t\r"),
]
MOVES = st.one_of(
    st.sampled_from(PHRASES).map(keys_of),
    st.sampled_from([*ACTION_KEYS, *EDITING, *"xy123", *["escape"] * 12]).map(lambda key: [key]),
)


def outcome(app):
    """All that the keys could have changed, without ids and times."""
    state = app.state
    nodes = list(app.conversation.walk())
    numbers = {node: number for number, node in enumerate(nodes)}
    focused = app.app.focused
    return {
        "tree": [(numbers.get(n.parent), n.role, n.text, n.rest, n.ids, n.attached) for n in nodes],
        "shown": numbers.get(app.leaf),
        "conversation": (app.conversation.system, app.conversation.raw, app.conversation.document),
        "unsent": (state.composition.unsent, numbers.get(state.composition.replaces)),
        "box": (app.typed, app.main.composer.box.selection),
        "cursor": (state.mode, numbers.get(state.node), state.index, state.candidate),
        "settings": (state.changes, state.display, state.rate, state.unsure_below),
        "notice": state.notifier.notice and state.notifier.notice.text,
        "screens": [type(screen).__name__ for screen in app.app.screen_stack],
        "focus": (type(focused).__name__, getattr(focused, "value", None)),
    }


@settings(max_examples=20)
@given(moves=st.lists(MOVES, min_size=8, max_size=24), raw=st.booleans())
@example(moves=[keys_of("x\r\x14b")], raw=False)
@example(moves=[keys_of("first\rsecond\r\x1b[A\x1b[A!\r")], raw=False)
def test_a_burst_of_keys_does_what_slow_keys_do(folder, tmp_path, monkeypatch, moves, raw):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("the dog")
    keys = [key for move in moves for key in move]
    delays = partial(random.Random(0).choice, [0, 0.001, 0.01])
    options = {
        "launch": {"raw": raw, "save": False},
        "engine": partial(InProcessEngine, latency=delays),
        "seed": 1,
        "max_tokens": 6,
    }

    async def play(slowly):
        async with running(folder, **options) as app:
            if slowly:
                await app.press(*keys)
            else:
                app.burst(*keys)
                await app.settle()
            await app.settle()
            return outcome(app)

    assert asyncio.run(play(slowly=False)) == asyncio.run(play(slowly=True))


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("cax\x7ft\r", ["cat"]),
        ("ac\x1b[Db\r", ["abc"]),
        ("l1\nl2\r", ["l1\nl2"]),
        ("first\rsecond\r", ["first", "second"]),
        ("\x1b[32;;26126:22825:30340:22825:27668:24590:20040:26679u\r", ["明天的天气怎么样"]),
    ],
)
async def test_keys_that_arrive_together(folder, typed, sent):
    async with running(folder, **WORDY) as app:
        app.burst(*keys_of(typed))
        await app.settle()
        assert [node.text for node in app.conversation.path()[::2]] == sent


@pytest.mark.parametrize(
    ("reads", "keys"),
    [
        (["\x1bhi\x1b[D"], ["escape", "h", "i", "left"]),
        (["\x1bx", "a\x1bpq\x1b[A"], ["alt+x", "a", "alt+p", "q", "up"]),
        (
            ["\x1bX", "\x1b\t", "\x1b\x1b", "a", "\x1b"],
            ["alt+shift+x", "shift+tab", "escape", "escape", "a", "escape"],
        ),
        (["a\x1b/"], ["a", "escape", "slash"]),
        (["\x1b", "b", "\x1b", "\r"], ["escape", "b", "escape", "enter"]),
        (["\x1b", "[D", "x\x1bbx"], ["left", "x", "ctrl+left", "x"]),
        (["\x1b[20", "0~a\x1bx\x1b", "y\x1b[201~\x1bx"], ["a\x1bx\x1by", "escape", "x"]),
    ],
)
def test_escape_is_told_from_an_alt_chord(reads, keys):
    assert [getattr(event, "key", None) or event.text for event in keys_of(*reads)] == keys


@given(st.data())
def test_sequences_mean_the_same_wherever_a_read_ends(data):
    typed = (
        "a\x1b[1;3D\x1b[200~x\x1b[Ay\x1b[201~\x1b[32;;26126:22825:30340:22825:27668:24590u\x1bOP"
    )
    cuts = sorted(data.draw(st.sets(st.integers(1, len(typed) - 1))))
    reads = [typed[start:stop] for start, stop in pairwise([0, *cuts, len(typed)])]
    seen = [getattr(event, "key", None) or event.text for event in keys_of(*reads)]
    assert seen == ["a", "alt+left", "x\x1b[Ay", *"明天的天气怎", "f1"]


async def test_a_burst_chooses_the_model_that_slow_keys_would(folder, checkpoints):
    async with running(folder) as app:
        app.burst("ctrl+l", *keys_of(str(checkpoints("qwen3"))), "down", "enter", *"hi", "enter")
        await app.settle()
        assert (app.leaf.parent.text, app.leaf.model) == ("hi", "qwen3 · exact · cpu")


@pytest.mark.parametrize("stop", ["escape", "ctrl+q"])
async def test_a_stop_key_ends_the_wait_for_a_stuck_engine(folder, stop):
    async with running(folder, **WORDY) as app:
        await app.send("hi")
        await app.press("ctrl+t")
        app.engine_process.suspend()
        app.burst("space", "space", at=0)
        await app.until(lambda: not app.session.intents.idle)
        assert app.state.stepping
        with patch("glasschat.tui.session.scheduling.SLOW_SECONDS", 0.01):
            app.burst(stop, at=0.4)
            await app.until(lambda: not app.state.stepping or app.app.return_code is not None)


async def test_a_held_key_does_not_run_on(folder):
    async with running(folder, **WORDY | {"max_tokens": 500}) as app:
        await app.type("hi")
        await app.press("ctrl+t")
        app.engine_process.suspend()
        app.burst("space", at=0)
        await app.until(lambda: not app.session.intents.idle)
        for repeat in range(1, 40):
            app.burst("space", at=repeat / 5)
        app.burst(*"tgood", at=8)
        await app.pilot.pause(0)
        app.engine_process.resume()
        await app.settle()
        assert len(app.leaf.ids) == 6  # the first, and its repeats for a second
        assert app.app.focused.value == "good"


@pytest.mark.parametrize("raw", [False, True])
async def test_a_random_walk_with_no_delays_raises_nothing(folder, tmp_path, monkeypatch, raw):
    monkeypatch.chdir(tmp_path)  # it may export or save under any name
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    rng = random.Random(raw)
    keys = [
        *ACTION_KEYS,
        *EDITING,
        *"123456789ahgoOxLHfskdm",
        "alt+s",
        "f10",
        "f12",
        "ctrl+d",
        "ctrl+z",
    ]
    keys += ["enter", "escape"] * 10 + ["ctrl+t", "f3"] * 2
    notices = set()
    visited = set()
    async with running(folder, launch={"raw": raw}, context=128, max_tokens=20) as app:
        app.state.notifier.observe(lambda: notices.add(app.state.notifier.notice))
        app.app.screen_change_signal.subscribe(
            app.app, lambda screen: visited.add(type(screen).__name__), immediate=True
        )
        for _ in range(40):
            app.burst(*["escape"] * 4, *keys_of("the cat\r"), "ctrl+t")
            app.burst(*(rng.choice(keys) for _ in range(25)))
            # These land in the middle of the burst.
            await app.pilot.resize_terminal(*rng.choice([(20, 5), (80, 24), (60, 12), (160, 48)]))
            for _ in range(3):
                app.click_at(rng.randrange(app.app.size.width), rng.randrange(app.app.size.height))
            await app.until(lambda: app.app.inputs.idle or not app.app.is_running)
            assert app.app.is_running
    assert not [notice.text for notice in notices if notice and "bug in" in notice.text]
    assert len(visited) >= 10
