"""The flows of a plain chat."""

import psutil
from textual import events

from glasschat.engine import Message
from glasschat.tui.conversations.tree import Node
from tests.support import tiny
from tests.support.app import WORDY, running
from tests.support.engine import StallingEngine, SuspendedEngine

ENDLESS = WORDY | {"max_tokens": 100_000, "regex": "[a-z ]{50000}"}


async def test_a_chat_streams_the_engines_reply_with_its_probabilities(folder, model):
    async with running(folder, seed=1, **WORDY) as app:
        await app.press("h", "i", "ctrl+j", "x", "enter")
        await app.send("more")
        expected = list(model.generate([Message("user", "hi\nx")], seed=1, **WORDY))
        assert app.conversation.path()[1].steps == expected
        assert [node.role for node in app.conversation.path()] == ["user", "assistant"] * 2
        for shown in ("llama · exact · cpu", "/ 1,024", "tok/s", app.leaf.text.strip()):
            await app.sees(shown)
        await app.press("ctrl+t")
        for shown in ("model sampler", "entropy", "▶", "the other 3"):
            await app.sees(shown)


async def test_messages_typed_while_loading_are_sent_in_turn_when_ready(folder):
    async with running(folder, wait=False, engine=SuspendedEngine, **WORDY) as app:
        app.burst(*"hi", "enter", *"ho", "enter", "x")
        await app.sees("esc holds it back")
        await app.sees("Queued ho")
        app.engine.client.resume()
        await app.settle()
        assert [node.text for node in app.conversation.path()[::2]] == ["hi", "ho"]
        assert (len(app.leaf.ids), app.typed) == (12, "x")


async def test_stop_and_continue_give_the_uninterrupted_reply(folder, model):
    async with running(folder, engine=StallingEngine, seed=1, **ENDLESS) as app:
        await app.type("hi")
        app.burst("enter")
        await app.until(lambda: app.leaf.ids)
        app.burst("escape")
        await app.sees("stopped · ctrl+g continues")
        await app.press("ctrl+g")
        assert app.leaf.text == "".join(
            s.text for s in model.generate([Message("user", "hi")], seed=1, **ENDLESS)
        )
        await app.sees("the context window is full")


async def test_regenerate_and_edit_add_branches_and_lose_no_typing(folder):
    async with running(folder, **WORDY) as app:
        await app.send("first")
        old = app.leaf
        await app.press("ctrl+r")
        await app.sees("‹ 2/2 ›")
        assert app.leaf.sampling.seed != old.sampling.seed
        await app.press("alt+left")
        assert app.leaf is old
        await app.type("a draft")
        await app.press("f2", "!", "enter")
        assert [node.text for node in app.conversation.root.children] == ["first", "first!"]
        assert app.typed == "a draft"
        await app.press("up", "up")
        assert app.typed == "first"
        await app.press("down", "down", "ctrl+n")
        assert (app.typed, app.conversation.path()) == ("a draft", [])


async def test_dropped_turns_are_marked_and_a_long_message_stays_in_the_box(folder):
    async with running(folder, size=(100, 50), context=96, **WORDY) as app:
        for _ in range(4):
            await app.send("the cat")
        await app.sees("You · out of the model's view")
        await app.send("9" * 200)
        await app.sees("takes 21")
        assert app.typed == "9" * 200
        assert len(app.conversation.path()) == 8


async def test_a_model_that_cannot_load_loses_nothing_and_another_can_be_chosen(folder, tmp_path):
    async with running(tmp_path / "absent", **WORDY) as app:
        await app.sees("is not a folder")
        await app.send("hello")
        assert app.typed == "hello"
        await app.press("ctrl+l")
        await app.sees("SmolLM2-360M-Instruct")
        await app.answer(str(folder))
        await app.press("enter")
        assert app.leaf.text


async def test_switching_model_keeps_the_chat_and_is_remembered(folder, checkpoints):
    async with running(folder, **WORDY) as app:
        await app.send("hello")
        await app.send(f"/model {checkpoints('qwen3')}")
        await app.sees("The model is now qwen3")
        await app.sees("computed by llama")
        await app.send("again")
        assert "is now" not in app.text
        await app.sees("changed to qwen3")
        assert [n.model.split()[0] for n in app.conversation.path()[1::2]] == [
            "llama",
            "qwen3",
        ]
    async with running(None, launch={"resume": True}) as app:
        assert app.engine.info.name == "qwen3"
        await app.send("/set regex")  # which the chat remembers, and which may forbid the pick
        step = app.conversation.path()[1].steps[1]
        other = next(candidate for candidate in step.top if candidate.id != step.id)
        await app.press("ctrl+t", "comma", "comma", "home", "right", str(other.rank))
        assert app.leaf.ids[1] == other.id
        assert app.leaf.model == "qwen3 · exact · cpu"


async def test_the_engine_can_die_and_be_restarted(folder):
    async with running(folder, **WORDY) as app:
        await app.send("hello")
        text = app.leaf.text
        app.engine_process.kill()
        await app.sees("stopped by SIGKILL" if psutil.POSIX else "The engine stopped")
        await app.send("kept")
        await app.sees("No model is loaded")
        await app.press("ctrl+r", "ctrl+g")
        assert app.typed == "kept"
        assert app.leaf.text.startswith(text)
        assert len(app.leaf.ids) == 24


async def test_copying_a_reply_or_one_code_block(folder):
    async with running(folder) as app:
        app.conversation.add(app.leaf, Node("assistant", text := "Try:\n```py\nprint(1)\n```"))
        await app.press("ctrl+y", "enter")
        assert app.app.clipboard == text
        await app.press("ctrl+y", "down", "enter")
        assert app.app.clipboard == "print(1)\n"


async def test_outside_text_stays_text(folder, tmp_path):
    nasty = "[b]x[/nope] \x1b]0;title\x07 <b>y</b>"
    async with running(
        tiny.copy(folder, tmp_path / "[red]m\x1b[2J"), size=(120, 32), **WORDY
    ) as app:
        await app.type(nasty)
        screens = [app.text]
        await app.press("enter")
        app.conversation.add(
            app.leaf,
            Node("assistant", f"<think>\n{nasty}</think>{nasty} &#27;[2J [l](http://a/\x1b)"),
        )
        for keys in (["f6"], ["ctrl+t", "b"], ["escape", "escape", "ctrl+o"]):
            await app.press(*keys)
            screens.append(app.text)
        assert screens[1].count("[b]x[/nope] ␛]0;title␇ <b>y</b>") == 3
        assert "[red]m␛[2J" in screens[0]
        assert all("[/nope]" in screen and "\x1b" not in screen for screen in screens)


async def test_thinking_is_folded(folder):
    async with running(folder) as app:
        app.conversation.add(app.leaf, Node("assistant", "<think>quiet musing</think>Answer."))
        await app.press("f6", "f6")
        await app.sees("Thinking, 2 words")
        assert "musing" not in app.text


async def test_a_long_chat_is_laid_out_in_part_and_scrolling_up_stops_following(folder):
    async with running(folder, **WORDY) as app:
        for n in range(100):
            app.conversation.add(app.leaf, Node("user" if n % 2 == 0 else "assistant", f"n{n}."))
        await app.send("last")
        assert len(app.main.transcript._views) < 20
        await app.press(*["pageup"] * 4)
        top = app.text.splitlines()[3][:30]
        app.leaf.text += "\n\nmore" * 9
        app.state.notifier.changed()
        await app.settle()
        assert app.text.splitlines()[3][:30] == top
        await app.press(*["pageup"] * 16)
        await app.sees("n0.")


async def test_pastes_and_attachments(folder, tmp_path):
    (notes := tmp_path / "notes.txt").write_bytes(b"\xef\xbb\xbfthe cat\r\nsat")
    async with running(folder, **WORDY) as app:
        app.app.post_message(events.Paste("one\r\ntwo"))
        app.app.post_message(events.Paste("1" * 100_000))
        await app.sees("pasted text, 100,000 tokens")
        assert (app.typed, app.leaf.parent) == ("one\ntwo", None)
        await app.press("f9", "ctrl+f")
        await app.answer(str(notes))
        await app.sees("notes.txt, 1")
        await app.press("enter")
        assert app.leaf.parent.text == "notes.txt:\nthe cat\nsat\n\none\ntwo"


async def test_system_prompts_are_used_and_saved(folder, home):
    (home / "settings.toml").write_text("# mine\n")
    async with running(folder, **WORDY) as app:
        await app.press("ctrl+b")
        await app.type("Be brief.")
        await app.press("ctrl+s")
        await app.answer("brief")
        await app.press("escape")
    assert (home / "settings.toml").read_text().startswith("# mine")
    async with running(folder, system="brief", **WORDY) as app:
        await app.send("hi")
        await app.press("ctrl+t", "w")
        await app.sees("<|im_start|>system↵")
        await app.sees("Be brief.")


async def test_history_searches_renames_deletes_and_undoes(folder):
    async with running(folder, **WORDY) as app:
        await app.send("about lizards")
        steps = app.leaf.steps
        await app.press("ctrl+n")
        await app.send("about kings")
        await app.press("ctrl+o")
        await app.type("LIZ")
        assert "kings" not in app.text
        await app.press("f2")
        await app.answer("Reptiles")
        await app.press("ctrl+d")
        assert len(await app.session.storage.summaries("")) == 1
        await app.press("ctrl+z", "enter")
        assert (app.conversation.title, app.leaf.steps) == ("Reptiles", steps)


async def test_a_chat_deleted_while_it_is_being_written_stays_deleted(folder):
    async with running(folder, **WORDY) as app:
        await app.send("hi")
        app.engine_process.suspend()
        app.burst("ctrl+g", "ctrl+o", "ctrl+d")
        await app.sees("Deleted")
        assert await app.session.storage.summaries("") == []


async def test_no_save_stores_nothing(folder, home):
    async with running(folder, launch={"save": False}, **WORDY) as app:
        await app.send("secret")
        await app.sees("not saved")
    assert {path.name for path in home.iterdir()} <= {"cache"}


async def test_keys_themes_help_and_palette(folder, home):
    (home / "settings.toml").write_text('theme = "glass-light"\n[keys]\nregenerate = "f11"\n')
    async with running(folder, size=(160, 48), **WORDY) as app:
        await app.send("hi")
        await app.press("ctrl+r", "f11", "f1")
        assert (len(app.leaf.siblings), app.app.current_theme.dark) == (2, False)
        await app.sees("f11 /retry Write the reply again")
        await app.press("escape", "ctrl+p", *"new chat")
        await app.sees("Start a new chat")
        await app.press("enter")
        await app.until(lambda: not app.conversation.path())


async def test_a_model_without_a_template_opens_as_an_editor(tmp_path):
    model = tiny.write(tmp_path / "plain", "gpt2", template=None)
    (file := tmp_path / "story.txt").write_bytes(b"\xef\xbb\xbfone \r\ntwo")
    async with running(model, **WORDY) as app:
        document = app.main.editor
        await app.send("the cat ")
        assert document.display
        assert document.text == "the cat " + app.leaf.text
        await app.press("f8")
        await app.answer(str(file))
        await app.press("up", "end", "ctrl+g")
        assert app.leaf.parent.text == "one "
        await app.press("ctrl+r", "ctrl+t", "backspace", "escape")
        assert len(app.leaf.ids) == 11
        assert document.text == f"one {app.leaf.text}\ntwo"
        await app.press("f12")
        assert file.read_bytes() == f"\ufeffone {app.leaf.text}\r\ntwo".encode()
        file.write_text("changed elsewhere")
        await app.press("f12")
        await app.sees("changed since")
        await app.press("enter")
        assert file.read_text() == "changed elsewhere"


async def test_hand_edits_to_a_text_survive_showing_another_branch(folder):
    async with running(folder, launch={"raw": True}, **WORDY) as app:
        await app.send("the cat ")
        await app.press("f2", "Z", "alt+left")
        assert "Z" not in app.main.editor.text
        await app.press("alt+right")
        assert app.main.editor.text.endswith("Z")
