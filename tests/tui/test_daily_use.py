"""Slash commands, attaching, the panel at rest, and hints that follow the keys."""

import re
from pathlib import Path

import pytest
from textual import events

from glasschat.engine import GlasschatError
from glasschat.tui import paths, slash
from glasschat.tui.actions import HANDLERS
from glasschat.tui.keymap import ACTIONS, Keymap
from glasschat.tui.screens.palette import matching_actions
from tests.platforms.marks import needs_links, posix_only
from tests.support.app import WORDY, keys_of, running
from tests.support.engine import InProcessEngine


@pytest.fixture
def open_app(folder):
    return lambda **options: running(folder, engine=InProcessEngine, seed=1, **WORDY | options)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("notes.txt", "my notes.md", "src/a.py", "src/deep/a.py", "src/.secret.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("the cat")


def attached(app):
    return [attachment.name for attachment in app.state.composition.draft.attachments]


def test_every_action_has_a_handler():
    assert HANDLERS.keys() == ACTIONS.keys()


@pytest.mark.parametrize(
    ("typed", "action", "argument"),
    [
        ("/new", "new_chat", ""),
        ("/NEW \n", "new_chat", ""),
        ("/system Be brief.\nAnd kind.", "system_prompt", "Be brief.\nAnd kind."),
        ("/set  temperature 0.2", "sampling", "temperature 0.2"),
    ],
)
def test_commands_are_read(typed, action, argument):
    assert slash.parse(typed) == (ACTIONS[action], argument)


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("/etc/hosts is empty", None),
        ("/help me with this", None),
        ("/nonsense", None),
        ("// a comment", None),
        (" /new", None),
        ("//new", "/new"),
    ],
)
async def test_a_message_can_begin_with_a_slash(open_app, typed, sent):
    async with open_app() as app:
        await app.send(typed)
        assert app.leaf.parent.text == (sent or typed)


async def test_commands_complete_run_and_keep_a_typo(open_app):
    async with open_app() as app:
        await app.press("slash")
        await app.sees("/model [NAME] Choose or download a model ctrl+l")
        await app.press(*keys_of("se\ttem\t0.2\r"))
        assert (app.state.sampling.temperature, app.typed) == (0.2, "")
        await app.send("/set temperatur 1")
        await app.sees("There is no setting 'temperatur'")
        assert app.typed == "/set temperatur 1"
        await app.answer("/system Be brief.")
        await app.sees("Be brief.")
        await app.send("hi")
        await app.press(*keys_of("/ne"), "down", "up", "enter")
        assert (app.conversation.path(), app.conversation.system) == ([], "")
        await app.press(*keys_of("/h"), "escape")
        assert "/history" not in app.text
        await app.press("e")
        await app.click("/help")
        await app.sees("Keys and commands")


@pytest.mark.parametrize(
    ("query", "first"),
    [("model", "models"), ("new chat", "new_chat"), ("/sys", "system_prompt"), ("them", "theme")],
)
def test_the_palette_puts_the_likeliest_first(query, first):
    assert matching_actions(query)[0].name == first


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("my notes.md", ["my notes.md"]),
        ("'my notes.md' notes.txt ", ["my notes.md", "notes.txt"]),
        pytest.param("my\\ notes.md", ["my notes.md"], marks=posix_only),
        ("src/**/*.py", ["src/a.py", "src/deep/a.py"]),
        ("src/**", ["src/a.py", "src/deep/a.py"]),
        ("**/n*.txt", ["notes.txt"]),
        ("*.txt notes.txt", ["notes.txt"]),
    ],
)
def test_paths_are_read_as_people_type_them(files, typed, names):
    assert [attachment.name for attachment in paths.read_attachments(typed)[0]] == names


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("notes.txt nots.txt", "Cannot read nots.txt"),
        ("*.rs", "No file matches"),
        ("src", "is a folder"),
        pytest.param("/dev/zero", "device", marks=posix_only),
        ("it's", "Cannot read it's"),
        ("many/*", "more than 200 files"),
        ("many/1?", "larger than 4 MB"),
    ],
)
def test_what_cannot_be_attached_is_named(files, typed, cause):
    Path("many").mkdir()
    for number in range(201):
        Path("many", str(number)).write_text("x" * (500_000 if 10 <= number < 20 else 1))
    with pytest.raises(GlasschatError, match=cause):
        paths.read_attachments(typed)


async def test_attaching_by_completion_by_browsing_and_after_a_typo(open_app, files):
    async with open_app() as app:
        await app.press(*keys_of("/attach my\t no\t\r"))
        assert attached(app) == ["my notes.md", "notes.txt"]
        await app.press("f9", "f9", "ctrl+f", *keys_of("nots.txt\r"))
        await app.sees("Cannot read nots.txt")
        assert app.app.focused.value == "nots.txt"
        await app.press("ctrl+u", "s", "tab")
        assert ".secret" not in app.text
        await app.click("deep/")
        await app.press("down", "down", "enter")
        await app.send("Sum up")
        assert app.leaf.parent.text == "a.py:\nthe cat\n\nSum up"
        assert re.search(r"a\.py.*\d tokens", app.text)
        assert "the cat" not in app.text
        await app.click("a.py")
        await app.sees("the cat")


async def test_the_panel_at_rest_lists_unsure_words_and_a_click_goes_to_one(open_app):
    async with open_app(max_tokens=40) as app:
        await app.send("hi")
        await app.sees("Least certain words")
        row, token = next(iter(app.main.panel.rows.items()))
        assert token == app.state.unsure_words[0].index
        await app.pilot.click(app.main.panel, offset=(6, row))
        await app.sees(f"Token {token + 1} of 40")


async def test_the_panel_hides_and_goes_below_on_a_narrow_screen(open_app):
    async with open_app() as app:
        panel, transcript = app.main.panel, app.main.transcript
        await app.send("hi")
        assert panel.region.x >= transcript.region.right
        await app.pilot.resize_terminal(80, 24)
        await app.until(lambda: panel.region.y >= transcript.region.bottom)
        await app.press("alt+p")
        assert "Least certain" not in app.text
        await app.press("ctrl+t")
        await app.sees("model sampler")


async def test_a_prompt_to_try_a_branch_arrow_and_the_footer_take_clicks(open_app):
    async with open_app() as app:
        await app.press("down", "down")
        assert app.typed == "Write a haiku about a lighthouse."
        await app.click("Why is the sky blue?")
        await app.click("send")
        first = app.leaf
        assert first.parent.text == "Why is the sky blue?"
        await app.click("retry")
        await app.click("‹ 2/2 ›")
        assert app.leaf is first


async def test_no_hint_names_a_key_that_has_been_rebound(open_app, home):
    moved = {"continue_reply": "f13", "step_mode": "f14", "stop": "f15", "unsure_word": ""}
    lines = "".join(f'{name} = "{keys}"\n' for name, keys in moved.items())
    (home / "settings.toml").write_text(f'[keys]\n{lines}switch_mode = "ctrl+n"\n')
    async with open_app(size=(160, 48)) as app:
        screens = [app.text]
        for keys in (["f14"], [*"hi", "enter"], ["f7", "ctrl+t", "f2"], ["f15", "f1"]):
            await app.press(*keys)
            screens.append(app.text)
        assert not app.state.stepping
        assert "f14 then sends it" in screens[1]
        assert ("f13 continues" in screens[2], "/unsure goes" in screens[2]) == (True, True)
        assert "f15 gives up" in screens[3]
        assert not re.search(r"(ctrl\+|\^)[gt]\b|\bf7\b", "".join(screens))
        await app.press("escape", "ctrl+n")
        await app.sees("f13 continues from the cursor")


def test_no_source_spells_out_a_key_that_can_be_rebound():
    """Pages have fixed keys of their own."""
    root = Path(slash.__file__).resolve().parents[1]
    keys = "|".join(re.escape(Keymap().label(n)) for n, a in ACTIONS.items() if "+" in a.keys)
    named = [
        path.name
        for part in ("engine", "weights", "tui/session", "tui/actions", "tui/drawing")
        for path in (root / part).rglob("*.py")
        if re.search(
            rf"({keys}|\bf\d\d?) (tries|continues|restarts|chooses|exports)", path.read_text()
        )
    ]
    assert named == []


async def test_typing_in_the_text_stops_a_reply_and_is_kept(open_app):
    async with open_app(launch={"raw": True}) as app:
        app.engine.client.may_write.clear()
        app.burst(*keys_of("one \r"), "tab", "Z")
        await app.until(lambda: app.app.inputs.idle and "Z" in app.main.editor.text)
        await app.settle()
        assert (app.conversation.document, app.state.writing) == ("one Z", None)


@needs_links
def test_a_circle_of_links_is_given_up(files, monkeypatch):
    monkeypatch.setattr(paths, "MOST_FOLDERS", 500)
    Path("src/one").symlink_to(".")
    assert len(paths.read_attachments("src/**/*.py")[0]) == 2
    Path("src/two").symlink_to(".")
    with pytest.raises(GlasschatError, match="more than 500 folders"):
        paths.read_attachments("src/**/*.py")


async def test_a_recalled_message_stays_a_message_and_a_command_typed_over_it_runs(open_app):
    async with open_app() as app:
        await app.send("//new")
        await app.press("up", "enter")
        assert [node.text for node in app.conversation.path()[::2]] == ["/new", "/new"]
        await app.press("up", "ctrl+u", *keys_of("/ne\r"))
        assert app.conversation.path() == []


async def test_dragging_selects_just_those_words(open_app):
    async with open_app() as app:
        await app.send("alpha beta gamma delta")
        y, line = next(row for row in enumerate(app.text.splitlines()) if "alpha" in row[1])
        await app.pilot.mouse_down(offset=(line.index("beta"), y))
        await app.pilot.hover(offset=(line.index(" delta") - 1, y))
        await app.pilot.mouse_up(offset=(line.index(" delta") - 1, y))
        await app.press("ctrl+c")
        assert app.app.clipboard == "beta gamma"


def test_a_keys_name_may_have_any_case():
    assert Keymap({"new_chat": "Ctrl+K, F11", "play": "P"}).keys("new_chat") == ["ctrl+k", "f11"]


async def test_the_keyboard_stays_in_the_text_while_the_terminal_is_in_the_background(open_app):
    async with open_app(launch={"raw": True}) as app:
        await app.press("tab")
        app.app.post_message(events.AppBlur())
        await app.settle()
        app.state.notifier.changed()
        await app.settle()
        app.app.post_message(events.AppFocus())
        await app.press("Z")
        assert (app.conversation.document, app.typed) == ("Z", "")
